"""Small random hosts and requests, built to make needs compete."""

from math import gcd

CARDS = [
    [{"class": "PGPU"}],
    [{"class": "PGPU"}],
    [
        {"class": "PGPU"},
        {"class": "VGPU", "type": "s", "count": 3},
        {"class": "VGPU", "type": "l", "count": 1},
    ],
    [
        {"class": "VGPU", "type": "s", "count": 3, "mode": "m"},
        {"class": "VGPU", "type": "l", "count": 1, "mode": "m"},
    ],
    [
        {"class": "PGPU"},
        {"class": "VGPU", "type": "s", "starts": [0, 1, 3]},
        {"class": "VGPU", "type": "l", "size": 2, "starts": [0, 1, 2]},
    ],
    [{"class": "PCI_DEVICE"}, {"class": "SRIOV_NET_VF", "count": 2}],
    [{"class": "PCI_DEVICE"}, {"class": "SRIOV_NET_VF", "count": 2}],
]
KINDS = [
    *({"class": name} for name in ("PGPU", "PGPU", "VGPU", "SRIOV_NET_VF", "SRIOV_NET_VF", "PCI_DEVICE")),
    *({"class": "VGPU", "type": name} for name in "sl"),
]
STRENGTHS = ["required", "if_known", "preferred"]


def some(rng, chance, **choices):
    """Each attribute, by chance, with one of its values."""
    return {name: rng.choice(values) for name, values in choices.items() if rng.random() < chance}


def chained_host(rng, name):
    """Its devices' companions join IOMMU groups into chains."""
    host = random_host(rng, name)
    for device in host["devices"]:
        device["attributes"] |= some(rng, 0.9, iommu_group="56789")
        device["attributes"] |= some(rng, 0.5, companion_iommu_groups=[*"56789", "5,6", "7,9"])
    return host


def host_with_cores(rng, name):
    """Its few cores have one size, or several. Each report numbers the same threads anew."""
    host = random_host(rng, name)
    del host["devices"][3:]
    sizes, threads = rng.choice([[2], [2], [1], [1, 2], [1, 2], [2, 4], [2, 3]]), list(range(25))
    for node in host["numa"]:
        node_sizes = rng.choices(sizes, k=rng.randint(1, 3))
        node["cores"] = [[threads.pop(rng.randrange(2)) for _ in range(size)] for size in node_sizes]
    return host


def request_with_cores(rng):
    request = random_request(rng)
    needs = dict(list(request["needs"].items())[: rng.randrange(2)])
    for name in ("cores", "more")[: rng.choice([1, 1, 2])]:
        needs[name] = {"class": "PCPU", "count": rng.choice([1, 1, 2, 3, 4, 5])}
        needs[name] |= some(rng, 0.15, where=[{"numa": [1]}])
    rules = [random_rule(rng, list(needs)) for _ in range(rng.choice([0, 0, 1, 2]))]
    return request | {"needs": needs, "rules": rules}


def host_with_partitions(rng, name):
    """Its partitions overlap in any way. Some lack a GPU, and some GPUs are in none, or off the fabric."""
    host = random_host(rng, name)
    for device in host["devices"][:5]:
        device["offers"] = rng.choice([*CARDS[:3], [{"class": "PGPU"}, {"class": "PCI_DEVICE"}]])
    entries = {device["id"]: [] for device in host["devices"][:5] if rng.random() < 0.9}
    for number in range(rng.randint(1, 5)):
        size = rng.choice([2, 2, 2, 3, 4])
        for gpu in rng.sample(sorted(entries), min(size - (rng.random() < 0.1), len(entries))):
            entries[gpu].append(f"{number}:{size}")
    for number, gpu in enumerate(entries, 10):
        entries[gpu] += [f"{number}:1"] * (rng.random() < 0.7)
    for device in host["devices"]:
        if device["id"] in entries:
            device["attributes"]["fabric_partitions"] = ",".join(entries[device["id"]])
    return host


def request_for_gpus(rng):
    request = random_request(rng)
    request["needs"]["a"] = {"class": "PGPU", "count": rng.choice([1, 2, 2, 3])}
    if "b" in request["needs"] and rng.random() < 0.5:
        request["needs"]["b"] = {"class": "PGPU"} | some(rng, 0.5, traits=[["CUSTOM_FAST"]])
    return request | {"rules": request["rules"][:1], "replicas": rng.choice([1, 1, 2])}


def host_with_few_switches(rng, name):
    """Its devices are mostly GPUs and NICs, with enough on one switch to keep a ratio."""
    host = random_host(rng, name)
    for index, device in enumerate(host["devices"]):
        if rng.random() < 0.8:
            vfs = [{"class": "SRIOV_NET_VF", "count": rng.choice([1, 2, 3])}]
            device["offers"] = rng.choice(CARDS[:4]) if index % 2 else vfs
        device["attributes"] = some(rng, 0.85, pcie_switch="ppq") | some(rng, 0.15, iommu_group="78")
    return host


def request_with_ratio(rng):
    """Two needs are paired in a ratio. Most often their counts are in it, and it may have a common factor."""
    ratio = rng.choice([[1, 2], [1, 2], [2, 1], [2, 1], [1, 3], [2, 3], [2, 4], [1, 1]])
    bundles = rng.choice([1, 2]) if sum(ratio) <= 3 else 1
    counts = [term * bundles // gcd(*ratio) if rng.random() < 0.9 else rng.randint(1, 3) for term in ratio]
    kinds = [{"class": rng.choice(["PGPU", "PGPU", "VGPU"])}, {"class": "SRIOV_NET_VF"}]
    if rng.random() < 0.25:
        kinds[rng.randrange(2)] = rng.choice([*KINDS, {"class": "VCPU"}, {"class": "VCPU"}])
    needs = {name: kind | {"count": count} for name, kind, count in zip("ab", kinds, counts, strict=True)}
    order = rng.choice([1, -1])
    rule = {
        "paired": rng.choice(["pcie_switch", "pcie_switch", "numa", "numa", "socket", "device"]),
        "needs": ["a", "b"][::order],
        "ratio": ratio[::order],
        "strength": rng.choice(STRENGTHS),
    }
    needs |= some(rng, 0.2, c=KINDS)
    rules = [rule, *(random_rule(rng, list(needs)) for _ in range(rng.choice([0, 0, 1])))]
    rng.shuffle(rules)
    return random_request(rng) | {"needs": needs, "rules": rules, "replicas": rng.choice([1, 1, 2])}


def request_with_written_pairs(rng):
    """Two pairs of needs have a `same` rule each. Most often the pairs are alike."""
    kinds = [
        {"class": rng.choice(["PGPU", "PGPU", "VGPU"])},
        rng.choice([{"class": "SRIOV_NET_VF"}] * 4 + KINDS),
    ]
    rule = {"same": rng.choice(["pcie_switch", "pcie_switch", "numa"]), "strength": rng.choice(STRENGTHS[:2])}
    needs, rules = {}, []
    for pair in range(2):
        both = {f"{side}{pair}": kind | {"count": 1} for side, kind in zip("ab", kinds, strict=True)}
        both[f"a{pair}"] |= some(rng, 0.1, traits=[["CUSTOM_FAST"]])
        needs |= both
        rules.append(rule | {"needs": list(both)})
    rules += [random_rule(rng, list(needs)) for _ in range(rng.choice([0, 0, 1]))]
    return random_request(rng) | {"needs": needs, "rules": rules, "replicas": rng.choice([1, 1, 2])}


def random_host(rng, name):
    nodes = rng.choice([[0, 1], [0, 1], [1, 4], [0]])
    return {
        "name": name,
        "attributes": some(rng, 0.85, rack="ab", feed="xy"),
        "resources": {"DISK_GB": rng.randint(2, 6)},
        "numa": [
            {"id": node, "resources": {"VCPU": rng.randint(1, 4)}, "attributes": some(rng, 0.7, socket="01")}
            for node in nodes
        ],
        "devices": [
            {
                "id": f"d{index}",
                "numa": rng.choice([*nodes, *nodes, None]),
                "traits": rng.choice([[], ["CUSTOM_FAST"]]),
                "attributes": some(rng, 0.85, pcie_switch="pqr") | some(rng, 0.4, iommu_group="78"),
                "offers": rng.choice(CARDS),
            }
            for index in range(rng.randint(3, 6))
        ],
    }


def random_request(rng):
    needs = {}
    for name in "abc"[: rng.choice([1, 2, 2, 3])]:
        count = rng.choice([1, 1, 2]) if name != "c" else 1
        narrowing = some(
            rng, 0.12, traits=[["CUSTOM_FAST"], ["!CUSTOM_FAST"]], where=[{"pcie_switch": ["p", "q"]}]
        )
        needs[name] = rng.choice(KINDS) | {"count": count} | narrowing
    for name, resource_class in (("cpu", "VCPU"), ("more", "VCPU"), ("disk", "DISK_GB")):
        if rng.random() < 0.2:
            needs[name] = {"class": resource_class, "count": rng.randint(1, 3)}
            needs[name] |= some(rng, 0.15, where=[{"numa": [1]}])
    across = [
        {rng.choice(["same", "distinct", "distinct"]): name, "strength": rng.choice(STRENGTHS)}
        for name in ("host", "rack", "feed")
        if rng.random() < 0.2
    ]
    return {
        "needs": needs,
        "rules": [random_rule(rng, list(needs)) for _ in range(rng.choice([0, 1, 1, 2, 3]))],
        "replicas": rng.choice([1, 1, 2, 2, 3]),
        "attach": rng.choice(["vm", "vm", "container"]),
        "hosts": {"rules": across},
    }


def random_rule(rng, needs):
    kind = rng.choice(["same", "distinct", "paired"][: 2 + (len(needs) > 1)])
    name = rng.choice(["numa", "numa", "pcie_switch", "pcie_switch", "device", "socket", "type"])
    rule = {kind: name, "strength": rng.choice(STRENGTHS)}
    if kind == "paired" or rng.random() < 0.5:
        rule["needs"] = rng.sample(needs, 2 if kind == "paired" else rng.randint(1, len(needs)))
    return rule

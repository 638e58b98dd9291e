"""The rules of placement, by exhaustive search over plain documents. It shares no code with the solver."""

import functools
import itertools
from typing import NamedTuple


class Unit(NamedTuple):
    """A device's unit, or (with no `device`) an amount of a counted class."""

    need: str
    resource_class: str
    numa: int | None
    amount: int = 1
    device: str | None = None
    type: str | None = None
    slot: int | None = None
    named_mode: str | None = None
    mode: tuple = ()
    cells: frozenset = frozenset()
    groups: frozenset = frozenset()
    exclusive: bool = False
    cpus: frozenset = frozenset()


def groups_of(device):
    given = device.get("attributes", {})
    names = f"{given.get('iommu_group', '')},{given.get('companion_iommu_groups', '')}"
    return frozenset(names.split(",")) - {""}


def attributes_of(host, unit):
    node = next((node for node in host.get("numa", []) if node["id"] == unit.numa), {})
    device = next((device for device in host["devices"] if device["id"] == unit.device), {})
    found = node.get("attributes", {}) | device.get("attributes", {})
    found |= {"numa": unit.numa, "device": unit.device, "type": unit.type}
    return {name: str(value) for name, value in found.items() if value is not None}


def wanted(selector, traits, attributes):
    needed = {trait for trait in selector.get("traits", []) if trait[0] != "!"}
    barred = {trait[1:] for trait in selector.get("traits", []) if trait[0] == "!"}
    return (
        needed <= set(traits)
        and not barred & set(traits)
        and all(
            attributes.get(name) in map(str, values) for name, values in selector.get("where", {}).items()
        )
    )


def pools(host):
    places = [(None, host), *((node["id"], node) for node in host.get("numa", []))]
    return {
        (numa, name): total for numa, place in places for name, total in place.get("resources", {}).items()
    } | {(numa, "PCPU"): sum(map(len, cores)) for numa, cores in cores_by_node(host).items()}


def cores_by_node(host):
    return {node["id"]: node["cores"] for node in host.get("numa", []) if node.get("cores")}


def whole_cores(host, units, count):
    """Every set of cores, on the nodes of `units`, that has `count` threads and no core to spare."""
    cores = [(unit, core) for unit in units for core in cores_by_node(host)[unit.numa]]
    for size in range(1, count + 1):
        for chosen in itertools.combinations(cores, size):
            sizes = [len(core) for _, core in chosen]
            if sum(sizes) - min(sizes) < count <= sum(sizes):
                by_unit = {u: [cpu for at, core in chosen if at == u for cpu in core] for u, _ in chosen}
                yield tuple(u._replace(amount=len(cpus), cpus=frozenset(cpus)) for u, cpus in by_unit.items())


def candidates(host, request, name):
    need = request["needs"][name]
    for numa, resource_class in pools(host):
        unit = Unit(name, resource_class, numa)
        if resource_class == need["class"] and wanted(need, [], attributes_of(host, unit)):
            yield unit
    for device in host["devices"]:
        for offer in device["offers"]:
            if offer["class"] != need["class"] or need.get("type", offer.get("type")) != offer.get("type"):
                continue
            if offer.get("type") in need.get("not_types", ()):
                continue
            shape = "starts" if "starts" in offer else "count" if "count" in offer else "whole"
            own_mode = (shape,) if shape == "starts" else (shape, offer["class"], offer.get("type"))
            for slot in offer.get("starts", range(offer.get("count", 1))):
                unit = Unit(
                    *(name, offer["class"], device.get("numa"), 1, device["id"], offer.get("type"), slot),
                    named_mode=offer.get("mode"),
                    mode=(offer["mode"],) if "mode" in offer else own_mode,
                    cells=frozenset(range(slot, slot + offer.get("size", 1))),
                    groups=groups_of(device),
                    exclusive=shape == "whole" and request.get("attach", "vm") == "vm",
                )
                if wanted(need, device.get("traits", []), attributes_of(host, unit)):
                    yield unit


def conflict(one, other, same_replica):
    if one.device is None or other.device is None:
        return bool(one.cpus & other.cpus)
    if one.device == other.device and (one.mode != other.mode or one.cells & other.cells):
        return True
    return bool(one.groups & other.groups) and not same_replica and (one.exclusive or other.exclusive)


def stands(host, held, replica, alone=True):
    """Whether a replica's units can be held beside `held` and, if `alone` is to be checked, each other."""
    if alone and any(conflict(*pair, True) for pair in itertools.combinations(replica, 2)):
        return False
    if any(conflict(unit, other, False) for unit in replica for other in held):
        return False
    for pool in {(u.numa, u.resource_class) for u in replica if u.device is None and not u.cpus}:
        used = sum(
            u.amount for u in (*held, *replica) if u.device is None and (u.numa, u.resource_class) == pool
        )
        if used > pools(host)[pool]:
            return False
    return True


def is_partition(host, replica):
    """Whether the GPUs on the fabric that a VM gets whole are none, or just those of a partition."""
    listed = {
        device["id"]: set(device["attributes"]["fabric_partitions"].split(",")) - {""}
        for device in host["devices"]
        if "fabric_partitions" in device.get("attributes", {})
    }
    gpus = {unit.device for unit in replica if unit.exclusive and unit.device in listed}
    return not gpus or any(
        gpus == {gpu for gpu in listed if entry in listed[gpu]} and entry.endswith(f":{len(gpus)}")
        for entry in set().union(*listed.values())
    )


def attribute(rule):
    return rule.get("same") or rule.get("distinct") or rule["paired"]


def holds(rule, values):
    """`values` are (need, value) pairs."""
    known = [(need, value) for need, value in values if value is not None]
    if len(known) < len(values) and rule.get("strength") != "if_known":
        return False
    different = len({value for _, value in known})
    if "same" in rule:
        return different <= 1
    if "distinct" in rule:
        return different == len(known)
    first, second = ([value for need, value in known if need == name] for name in rule["needs"])
    per_first, per_second = rule.get("ratio", (1, 1))
    return sorted(first * per_second) == sorted(second * per_first)


def covered(host, request, rule):
    def is_covered(name):
        counted = [unit for unit in candidates(host, request, name) if unit.device is None]
        return not counted or any(attribute(rule) in attributes_of(host, unit) for unit in counted)

    return rule.get("needs") or list(filter(is_covered, request["needs"]))


def replicas(host, request, held):
    """Every replica that could join `held`."""
    rules = [(rule, covered(host, request, rule)) for rule in request.get("rules", [])]

    seen = functools.cache(functools.partial(attributes_of, host))

    def servings(name):
        units, count = list(candidates(host, request, name)), request["needs"][name].get("count", 1)
        if not units or units[0].device:
            free = [unit for unit in units if stands(host, held, [unit])]
            return [way for way in itertools.combinations(free, count) if stands(host, (), way)]
        is_one_unit = any(name in needs for _, needs in rules)
        if units[0].resource_class == "PCPU" and cores_by_node(host):
            ways = whole_cores(host, units, count)
            return [way for way in ways if not (is_one_unit and len(way) > 1) and stands(host, held, way)]
        if is_one_unit:
            return [(unit._replace(amount=count),) for unit in units]
        splits = (s for s in itertools.product(range(count + 1), repeat=len(units)) if sum(s) == count)
        return [
            tuple(u._replace(amount=n) for u, n in zip(units, split, strict=True) if n) for split in splits
        ]

    for parts in itertools.product(*map(servings, request["needs"])):
        replica = sum(parts, ())
        if (
            stands(host, held, replica)
            and is_partition(host, replica)
            and all(
                holds(rule, [(u.need, seen(u).get(attribute(rule))) for u in replica if u.need in needs])
                for rule, needs in rules
            )
        ):
            yield replica


def host_attributes(host):
    return {name: str(value) for name, value in host.get("attributes", {}).items()} | {"host": host["name"]}


def spread_holds(request, hosts):
    selector = request.get("hosts", {})
    return all(wanted(selector, host.get("traits", []), host_attributes(host)) for host in hosts) and all(
        holds(rule, [(None, host_attributes(host).get(attribute(rule))) for host in hosts])
        for rule in selector.get("rules", [])
    )


def keeping(request, kept):
    """The request with only the preferred rules in `kept`, which are compared by identity."""

    def rest(rules):
        return [r for r in rules if r.get("strength") != "preferred" or any(r is other for other in kept)]

    hosts = request.get("hosts", {})
    return request | {
        "rules": rest(request.get("rules", [])),
        "hosts": hosts | {"rules": rest(hosts.get("rules", []))},
    }


class Oracle:
    def __init__(self):
        self.hosts = {}
        self.groups = {}  # of each host's devices, as last reported
        self.claims = {}  # name: [(host, units)]

    def held_on(self, name, without=()):
        shares = (share for claim, shares in self.claims.items() if claim not in without for share in shares)
        held = (unit for host, units in shares if host == name for unit in units)
        return tuple(u._replace(groups=u.groups | self.groups.get((name, u.device), set())) for u in held)

    def report(self, host):
        """A device that is no longer reported stays as it was last seen."""
        self.hosts[host["name"]] = host
        self.groups |= {(host["name"], device["id"]): groups_of(device) for device in host["devices"]}

    def fit(self, requests, without=()):
        """Whether all fit together, with every rule binding."""

        @functools.cache
        def options(name, index):
            found = replicas(self.hosts[name], requests[index], self.held_on(name, without))
            return list({_essence(replica): replica for replica in found}.values())

        def takes(host, held, left):
            """`left` has the options of each replica to come. Equal replicas are tried in one order."""
            if not left:
                return True
            for position, replica in enumerate(left[0]):
                after = held + replica
                rest = [choices[position:] if choices == left[0] else choices for choices in left[1:]]
                rest = [
                    [other for other in choices if stands(host, after, other, alone=False)]
                    for choices in rest
                ]
                if all(rest) and takes(host, after, rest):
                    return True
            return False

        @functools.cache
        def host_takes(name, indexes):
            return takes(self.hosts[name], self.held_on(name, without), [options(name, i) for i in indexes])

        spreads = [
            [
                names
                for names in itertools.combinations_with_replacement(self.hosts, request.get("replicas", 1))
                if spread_holds(request, [self.hosts[name] for name in names])
            ]
            for request in requests
        ]
        return any(
            all(
                host_takes(
                    name, tuple(i for i, names in enumerate(choice) for member in names if member == name)
                )
                for name in self.hosts
            )
            for choice in itertools.product(*spreads)
        )

    def capacity(self, request, ceiling):
        request = keeping(request, [])
        return next((n for n in range(ceiling) if not self.fit([request | {"replicas": n + 1}])), ceiling)

    def kept(self, request):
        """The preferred rules that a grant must keep, or None where there can be no grant."""
        if not self.fit([keeping(request, [])]):
            return None
        kept = []
        for rule in request.get("rules", []) + request.get("hosts", {}).get("rules", []):
            if rule.get("strength") == "preferred" and self.fit([keeping(request, [*kept, rule])]):
                kept.append(rule)
        return kept

    def admit(self, request, claim):
        """Records a claim, having checked that it is one of the right answers to `request`."""
        assert len(claim["replicas"]) == request.get("replicas", 1)
        assert spread_holds(request, [self.hosts[replica["host"]] for replica in claim["replicas"]])
        self.claims[claim["name"]] = []
        for replica in claim["replicas"]:
            name = replica["host"]
            given = {
                (
                    a["need"],
                    a["class"],
                    a["numa"],
                    a["amount"] or 1,
                    a["device"],
                    a["type"],
                    a["slot"],
                    a["mode"],
                    frozenset(a["cpus"]),
                )
                for a in replica["assignments"]
            }
            right = (
                r
                for r in replicas(self.hosts[name], request, self.held_on(name))
                if {(*u[:8], u.cpus) for u in r} == given
            )
            units = next(right, None)
            assert units, f"{replica} is no valid replica"
            assert len(units) == len(replica["assignments"])
            self.claims[claim["name"]].append((name, units))


def _essence(units):
    """All that matters to later replicas."""
    amounts = {}
    for unit in units:
        key = (unit.device, unit.mode, unit.cells, unit.exclusive) if unit.device else (*unit[1:3], unit.cpus)
        amounts[key] = amounts.get(key, 0) + unit.amount
    return frozenset(amounts.items())

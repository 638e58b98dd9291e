"""Fleets in use, and the views of them that are looked at, checked and timed."""

import random
from contextlib import suppress
from urllib.parse import urlencode

from msgspec.structs import replace

from slotwise import Refused
from slotwise.cli.example_fleet import example_fleet
from tests.support.memory import GPU, VF, ask, device, host, vgpu

NUMA, CPUS = {"same": "numa"}, {"class": "VCPU", "count": 16}
H100 = GPU | {"traits": ["CUSTOM_H100"]}


def furnish(client, hosts=0):
    """The example fleet, and then copies of its hosts up to that many, each used differently."""
    rng, models = random.Random(1), example_fleet()
    for mode in models:
        client.report(mode)
    client.claim("train", ask(NUMA, gpu=H100 | {"count": 4}, nic=VF, cpu=CPUS) | {"replicas": 3})
    client.claim("tune", ask(NUMA, gpu=H100 | {"count": 2}, nic=VF) | {"lease": "8h"})
    client.claim("desks.design", ask(vgpu=vgpu("A40-12Q")) | {"replicas": 5})
    on_mig = {"hosts": {"where": {"host": "example-mig-01"}}}
    for name, need in (
        ("whisper", vgpu("3g.40gb")),
        ("embed", vgpu("1g.10gb", 2)),
        ("rank", vgpu("2g.20gb", 2)),
    ):
        client.claim(name, ask(gpu=need, nic=VF) | on_mig)
    client.claim("eval", ask(gpu=GPU) | on_mig)
    client.cordon("example-gpu-04", reason="firmware update")
    for first in range(len(models), hosts, 500):
        names = [f"node-{n:05}" for n in range(first, min(first + 500, hosts))]
        for name in names:
            client.report(replace(rng.choice(models[:6]), name=name, attributes={"rack": f"r{name[5:9]}"}))
        for name in rng.sample(names, int(len(names) * rng.random())):
            need = rng.choice(
                [GPU | {"count": rng.choice([2, 4, 8])}] * 4 + [vgpu("A40-4Q", 5), vgpu("1g.10gb", 3)]
            )
            with suppress(Refused):
                client.claim(
                    f"job-{name[5:]}", ask(gpu=need, nic=VF, cpu=CPUS) | {"hosts": {"where": {"host": name}}}
                )
    client.claim("synthesis", ask(fpga={"class": "FPGA"}))
    client.claim("codec", ask(fpga={"class": "FPGA", "count": 2}) | {"queue": True})
    client.set_quota("default", {"FPGA": 4, "VGPU:A40-24Q": 2})


def furnish_with_long_names(client):
    """Two hosts whose names, and those of all that is on them, have 64 characters. Returns their views."""
    name, spare, cluster, project, rack, unbroken = (
        f"{stem}_of_the_visualisation_and_inference_platform_in_the_north_hall"[:64]
        for stem in ("host", "spare", "cluster", "project", "rack", "product")
    )
    product = "GB202GL [NVIDIA RTX PRO 6000 Blackwell Server Edition 96GB PCIe]"
    unit = vgpu("NVIDIA RTX Pro 6000 Blackwell DC-4-96Q")
    for host_name in (name, spare):
        cards = [
            device(f"0000:{bus}:00.0", GPU, unit | {"count": 4}, numa=0, product=title)
            for bus, title in (("1a", product), ("3b", product), ("5c", unbroken))
        ]
        client.report(
            host(host_name, *cards, cpus=64, resources={"MEMORY_MB": 2**24}, attributes={"rack": rack})
        )
    client.set_levels(("rack",))
    client.set_quota(project, {f"PGPU:{unbroken}": 4})
    client.project, pinned = project, {"hosts": {"where": {"host": name}}}
    client.claim(f"{cluster}.workers", ask(vgpu=unit) | {"replicas": 2} | pinned)
    client.claim(f"{cluster}.head", ask(pgpu=GPU | {"where": {"product": unbroken}}))
    client.claim(f"{cluster}-2", ask(g=GPU | {"count": 3}) | {"queue": True} | pinned)
    client.reserve(cluster, ask(g=GPU), start="+2d", until="+3d")
    client.add_windows([name], start="+4d", until="+5d", reason=unbroken)
    client.set_fault(name, "0000:3b:00.0", "Xid 79: GPU has fallen off the bus")
    client.cordon(name)
    return {
        **{view: VIEWS[view] for view in ("overview", "hosts", "devices", "claims", "queue", "quotas")},
        "host": f"host?name={spare}",
        "drain": f"host?name={name}&drain=yes",
        "fabric": f"fabric?project={project}&claim={cluster}.workers",
        "rack": f"fabric?in.rack={rack}",
        "import": "fabric/import",
        "reservations": "reservations",
        "edit": f"cluster?project={project}&name={cluster}",
        "new": form(cluster, (unit["type"], 2)),
        "new-short": form(cluster, (unit["type"], 40)),
        "usage": "usage?by=project,model,claim",
        "claim": f"claim?project={project}&name={cluster}.workers",
    }


def form(name, *pools):
    """The URL of a filled form. Each pool is a type of vGPU and a number of machines."""
    fields = {"name": name}
    for p, (of_type, machines) in enumerate(pools):
        document = {
            "name": f"pool{p + 1}",
            "machines": machines,
            "ware0": f'["VGPU","{of_type}",null]',
            "count0": 1,
        }
        fields |= {f"p{p}.{key}": value for key, value in document.items()}
    return f"new?{urlencode(fields)}"


VIEWS = {
    "overview": "./",
    "hosts": "hosts",
    "host": "host?name=example-mig-01",
    "drain": "host?name=example-gpu-04&drain=yes",
    "devices": "devices",
    "devices-found": "devices?q=whisper",
    "devices-sorted": "devices?sort=holder",
    "claims": "claims",
    "claim": "claim?name=train",
    "new": "new",
    "new-fits": form("lab", ("A40-4Q", 2), ("1g.10gb", 2)),
    "new-short": form("lab", ("A40-4Q", 2), ("A40-24Q", 3)),
    "edit": "cluster?name=desks",
    "queue": "queue",
    "quotas": "quotas",
    "usage": "usage?by=project,model",
    "empty": "claims?q=nothing",
}

"""Made-up hosts and replicas, and the whole VMs that are built from them."""

import random
from datetime import UTC, datetime
from pathlib import Path
from uuid import UUID
from xml.etree import ElementTree

from slotwise.attach.domain.cells import GuestSize
from slotwise.attach.domain.domains import build_domain
from slotwise.attach.domain.machine import plan_machine
from slotwise.model.answers import HostStatus, NumaStatus
from slotwise.model.claims import Assignment, Claim, Replica
from slotwise.model.domains import DomainOptions
from slotwise.model.handles import Handle
from slotwise.model.hosts import Labels

CLAIM_UUID = "0b0e7f52-3c1d-4e5a-8f60-7a8b9c0d1e2f"
SIBLING_OFFSET = 1000
H100_BARS = "16M,128G,32M"
DUMPED_DOMAIN = Path(__file__).with_name("dumped_domain.xml").read_text()
"""A UEFI guest with a disk and a network, as libvirt 9.0 prints it."""


class Holdings:
    """A replica that is put together unit by unit.

    Node N of its host shares the CPUs 100N to 100N+3, and may dedicate the cores from 100N+4 on.
    """

    def __init__(self, nodes=(0, 1), **host_attributes):
        self.assignments, self.attributes, self.host_attributes = [], {}, host_attributes
        self.nodes = [
            NumaStatus(
                node,
                {"cpuset": f"{100 * node}-{100 * node + 3}"},
                (),
                cores=tuple((cpu, cpu + SIBLING_OFFSET) for cpu in range(100 * node + 4, 100 * node + 100)),
                distances={other: 10 if other == node else 20 + node + other for other in nodes},
            )
            for node in nodes
        ]

    def cores(self, node, count):
        (status,) = (status for status in self.nodes if status.id == node)
        cpus = tuple(cpu for core in status.cores[:count] for cpu in core)
        self.assignments.append(Assignment("cores", "PCPU", numa=node, amount=len(cpus), cpus=cpus))
        return self

    def pool(self, resource_class, node, amount):
        self.assignments.append(Assignment("pool", resource_class, numa=node, amount=amount))
        return self

    def unit(self, resource_class, node, handle, **attributes):
        device = f"device{len(self.attributes)}"
        self.attributes[device] = {name: value for name, value in attributes.items() if value}
        self.assignments.append(Assignment("unit", resource_class, device, slot=0, numa=node, handle=handle))
        return self

    def card(self, resource_class, node, switch=None, *, functions=1, bars="", **handle_fields):
        slot = f"0000:{len(self.attributes) + 1:02x}:00"
        companions = tuple(f"{slot}.{function}" for function in range(1, functions))
        handle = Handle("pci", True, **{"address": f"{slot}.0", "companions": companions} | handle_fields)
        return self.unit(resource_class, node, handle, pcie_switch=switch, bar_sizes=bars)

    def gpu(self, node, switch=None, *, bars=H100_BARS, **more):
        return self.card("PGPU", node, switch, bars=bars, **more)

    def nic(self, node, switch=None, **more):
        return self.card("SRIOV_NET_VF", node, switch, bars="32M", **more)

    def mdev(self, node, switch=None):
        handle = Handle("mdev", True, uuid=str(UUID(int=len(self.attributes) + 1)), parent="parent")
        return self.unit("VGPU", node, handle, pcie_switch=switch, bar_sizes="16M,256M")

    def usb(self):
        node = f"/dev/bus/usb/001/{len(self.attributes) % 120 + 8:03}"
        return self.unit("CUSTOM_USB", None, Handle("usb", True, device_nodes=(node,)))

    def host(self):
        return HostStatus("h", (), self.host_attributes, Labels(), (), tuple(self.nodes))

    def claim(self, name="job", project="default", replica=0):
        replicas = (Replica("h", tuple(self.assignments), replica),)
        return Claim(
            name, project, CLAIM_UUID, "granted", datetime(2030, 1, 1, tzinfo=UTC), None, (), replicas
        )

    def machine(self):
        claim = self.claim()
        return plan_machine(claim, claim.replicas[0], self.host(), self.attributes, GuestSize())

    def domain(self, into=None, release_on_shutdown=None, **claim_fields):
        claim, options = self.claim(**claim_fields), DomainOptions(None, into, release_on_shutdown)
        return build_domain(claim, claim.replicas[0], self.host(), self.attributes, options)

    def xml(self, into=None, **more):
        return ElementTree.fromstring(self.domain(into, **more).xml)


def random_holdings(seed):
    """Any mix of devices, CPUs and memory, on sparse nodes or on none."""
    chance = random.Random(seed)
    nodes = sorted(chance.sample(range(8), chance.choice([0, 1, 2, 2, 4])))
    holdings = Holdings(nodes, cpu_vendor=chance.choice(["AuthenticAMD", "GenuineIntel"]))
    for _ in range(chance.choice([0, 1, 3, 8, 40])):
        node = chance.choice([*nodes, *nodes, None])
        switch = chance.choice([None, f"<{node}>&'a", f'{node}, "b'])
        match chance.randrange(8):
            case 0:
                holdings.gpu(node, switch, functions=chance.choice([1, 2, 4]), bars=chance.choice(["", "8G"]))
            case 1:
                holdings.mdev(node, switch)
            case 2:
                holdings.usb()
            case 3:
                holdings.nic(node, switch, address=f"10000:{len(holdings.attributes):02x}:1f.7")
            case _:
                holdings.nic(node, switch)
    for node in [*nodes, None]:
        if node is not None and chance.random() < 0.5:
            holdings.cores(node, chance.choice([1, 2, 3, 8, 70]))
        for resource_class, most in [
            ("VCPU", 9),
            ("MEMORY_MB", 9000),
            ("CUSTOM_HUGEPAGES_2M", 900),
            ("CUSTOM_HUGEPAGES_1G", 9),
        ]:
            if chance.random() < (0.1 if node is None else 0.3):
                holdings.pool(resource_class, node, chance.randint(1, most))
    return holdings

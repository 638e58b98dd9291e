"""A claim as a launcher sees it: nodes, each with the ranks that run on it and their GPUs."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from slotwise.attach.attachments import find_replica
from slotwise.attach.gpus import is_gpu
from slotwise.model.claims import Assignment, Claim, Replica
from slotwise.model.errors import Refused
from slotwise.model.fabrics import DomainPath

DeviceAttributes = Callable[[str, str], Mapping[str, str]]
"""It takes a host's name and a device's id, and gives the device's attributes."""


class JobGpu(NamedTuple):
    """A whole GPU, a vGPU or a MIG slice, with the attributes of its device."""

    unit: Assignment
    attributes: Mapping[str, str]


class JobNode(NamedTuple):
    """A host with all its replicas that have a rank, or else the VM of one such replica."""

    name: str
    is_vm: bool
    domain: DomainPath
    ranks: list[int]
    gpus: list[JobGpu]
    cpus: int


def list_nodes(
    claim: Claim, domain_of: Callable[[str], DomainPath], attributes_of: DeviceAttributes, *, vms: bool
) -> list[JobNode]:
    """Return a claim's nodes in the order of their first ranks. Spares and destinations are left out."""
    find_replica(claim, None)  # It says why a claim holds nothing.
    if vms and claim.request and claim.request.attach != "vm":
        raise Refused(f"Claim {claim.name!r} is for containers, so it has no VMs. Ask for its hosts.")
    replicas_by_node: dict[str, list[Replica]] = {}
    for replica in claim.replicas:
        if replica.rank is not None:
            replicas_by_node.setdefault(f"{claim.name}-{replica.rank}" if vms else replica.host, []).append(
                replica
            )
    return [
        _build_node(name, replicas, domain_of(replicas[0].host), attributes_of, is_vm=vms)
        for name, replicas in replicas_by_node.items()
    ]


def _build_node(
    name: str,
    replicas: Sequence[Replica],
    domain: DomainPath,
    attributes_of: DeviceAttributes,
    *,
    is_vm: bool,
) -> JobNode:
    units = [unit for replica in replicas for unit in replica.assignments]
    gpus = [
        JobGpu(unit, attributes)
        for unit in units
        if unit.device is not None
        for attributes in [attributes_of(replicas[0].host, unit.device)]
        if is_gpu(unit, attributes)
    ]
    cpus = sum(unit.amount or 0 for unit in units if unit.resource_class in ("VCPU", "PCPU"))
    return JobNode(name, is_vm, domain, [replica.rank or 0 for replica in replicas], gpus, cpus)

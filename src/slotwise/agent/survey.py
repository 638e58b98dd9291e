"""A machine and a config give the host to report, and an account of how each card fared."""

from collections.abc import Sequence
from typing import NamedTuple

import msgspec

from slotwise.agent.cards import Card, cards_of
from slotwise.agent.config import Config, DeviceRule
from slotwise.agent.offers import offers_of, uses
from slotwise.agent.selection import Selection
from slotwise.documents.fields import Field
from slotwise.documents.hosts import read_host
from slotwise.hardware.machine import Machine
from slotwise.hardware.numa import Node
from slotwise.model.errors import BadInput
from slotwise.model.hosts import Device, Host, NumaNode

_ATTRIBUTES = (
    *("kind", "vendor_id", "product_id", "pci_class", "vendor", "product", "serial"),
    *("driver", "iommu_group", "pcie_root", "pcie_switch"),
)


class Finding(NamedTuple):
    card: Card
    device: Device | None
    rules: list[str]
    exclusions: list[str]
    uses: list[str]


class Survey(NamedTuple):
    host: Host
    findings: list[Finding]
    warnings: list[str]


def survey(machine: Machine, config: Config) -> Survey:
    name = config.name or machine.name
    findings = [_finding(name, card, config) for card in cards_of(machine)]
    nodes = _nodes(machine.numa, config)
    host = Host(
        name=name,
        root=config.root,
        machine=machine.identity,
        traits=config.traits,
        attributes=config.attributes,
        resources=config.resources,
        numa=tuple(NumaNode(n.id, {}, n.attributes) for n in nodes) if config.root == "nova" else nodes,
        devices=tuple(finding.device for finding in findings if finding.device),
    )
    # Held to the server's own checks, so that a fault in the config shows here and names this file.
    host = read_host(Field(msgspec.to_builtins(host, str_keys=True), f"the host that {config.source} gives"))
    used = {label for finding in findings for label in (*finding.rules, *finding.exclusions)}
    idle = [
        match
        for match in (*(rule.match for rule in config.devices), *config.exclude)
        if match.label not in used
    ]
    warnings = [
        f"{match.label} of {config.source} matches nothing, or only what others took" for match in idle
    ]
    offered = (finding.card.function for finding in findings if finding.device)
    if bare := [function.address for function in offered if function and function.iommu_group is None]:
        warnings.append(
            f"no VM can take {bare[0]}: it has no IOMMU group. Turn on the IOMMU, or use containers"
        )
    if absent := config.reserve.cpuset.difference(*(node.cpus for node in machine.numa)):
        warnings.append(
            f"reserve.cpuset of {config.source} names CPU {min(absent)}, which is not online here"
        )
    if config.manage:
        warnings.append("`manage: true` has no effect: this version never writes to the machine")
    return Survey(host, findings, warnings)


def _finding(host: str, card: Card, config: Config) -> Finding:
    selection = Selection(card, config)
    device = None
    if offers := offers_of(host, card, selection):
        device = Device(
            id=card.id,
            offers=tuple(offers),
            numa=card.numa,
            traits=tuple(sorted({trait for rule in selection.rules for trait in rule.traits})),
            attributes=_read_attributes(card) | _given_attributes(card, selection.rules, config),
        )
    labels = [rule.match.label for rule in selection.rules]
    return Finding(card, device, labels, [match.label for match in selection.exclusions], uses(card))


def _read_attributes(card: Card) -> dict[str, str]:
    if card.function is None:
        return {}
    found = {name: getattr(card.function, name) for name in _ATTRIBUTES}
    found["interface"] = next(iter(card.function.interfaces), None)
    return {name: str(value) for name, value in found.items() if value is not None}


def _given_attributes(card: Card, rules: Sequence[DeviceRule], config: Config) -> dict[str, str]:
    setters: dict[str, DeviceRule] = {}
    for rule in rules:
        for name, value in rule.attributes.items():
            if (first := setters.setdefault(name, rule)).attributes[name] != value:
                raise BadInput(
                    f"{config.source}: {first.match.label} and {rule.match.label} give {card.id} different "
                    f"values of {name}. A device has one set of attributes: tell its parts apart by `class`."
                )
    return {name: rule.attributes[name] for name, rule in setters.items()}


def _nodes(nodes: Sequence[Node], config: Config) -> tuple[NumaNode, ...]:
    """Memory on a node without CPUs is a GPU's, or persistent: no guest's RAM."""
    reserve = config.reserve
    cpus = {node.id: len(set(node.cpus) - reserve.cpuset) for node in nodes if node.cpus}
    memory = {
        node.id: max(node.memory_mb - sum(kib * pages for kib, pages in node.hugepages.items()) // 1024, 0)
        for node in nodes
        if node.cpus and node.memory_mb
    }
    counted = {
        "VCPU": _less(cpus, reserve.cpus, f"{config.source}: reserve.cpus"),
        "MEMORY_MB": _less(memory, reserve.memory_mb, f"{config.source}: reserve.memory_mb"),
    }
    return tuple(
        NumaNode(
            node.id,
            resources={name: amounts[node.id] for name, amounts in counted.items() if node.id in amounts}
            | {_hugepage_class(kib): pages for kib, pages in node.hugepages.items() if pages},
            attributes={} if node.socket is None else {"socket": str(node.socket)},
        )
        for node in nodes
    )


def _less(amounts: dict[int, int], reserved: int, field: str) -> dict[int, int]:
    """Reserved evenly, as far as the smaller nodes allow."""
    if amounts and reserved > sum(amounts.values()):
        raise BadInput(f"{field}: is {reserved}, but the machine has only {sum(amounts.values())}. Lower it.")
    left = {}
    for position, (node, amount) in enumerate(sorted(amounts.items(), key=lambda item: item[1])):
        share = min(amount, -(-reserved // (len(amounts) - position)))
        left[node], reserved = amount - share, reserved - share
    return left


def _hugepage_class(kib: int) -> str:
    size = next(
        f"{kib // unit}{name}" for name, unit in (("G", 2**20), ("M", 2**10), ("K", 1)) if kib % unit == 0
    )
    return f"CUSTOM_HUGEPAGES_{size}"

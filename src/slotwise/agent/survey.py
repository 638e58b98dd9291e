"""Discovery: reading a machine, and applying the config to it, to get the host document to report."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from slotwise.agent.config import AgentConfig
from slotwise.agent.cpu_offers import find_cpu_warnings
from slotwise.agent.health.card_faults import find_card_faults
from slotwise.agent.health.monitor import HealthMonitor, open_monitor
from slotwise.agent.hidden_users import bar_devices_with_hidden_users
from slotwise.agent.kinds.declared import DeclaredKind
from slotwise.agent.kinds.interface import Kind
from slotwise.agent.kinds.pci.cards import PciCard
from slotwise.agent.kinds.pci.kind import CONTAINER_ONLY_MODES, CardSummary, PciKind
from slotwise.agent.kinds.plugins import load_plugin_kind
from slotwise.agent.kinds.usb import UsbKind
from slotwise.agent.kubernetes_ownership import find_unmatched_selectors, with_configured_allocators
from slotwise.agent.nova_classes import bar_classes_of_nova
from slotwise.agent.numa_offers import build_numa_nodes
from slotwise.agent.unoffered import find_unoffered_ids
from slotwise.formats.fields import Field
from slotwise.formats.hosts import read_host
from slotwise.hardware.device_users import DeviceUsers
from slotwise.hardware.host_critical_devices import CriticalUses, read_critical_uses
from slotwise.hardware.host_files import node_exists
from slotwise.hardware.machine import Machine, read_machine
from slotwise.hardware.machine_identity import read_fingerprints
from slotwise.model.errors import BadInput
from slotwise.model.handles import NVIDIA_CONTROL_NODE
from slotwise.model.hosts import Device, Host
from slotwise.model.orders import Known, Unit


class Survey(NamedTuple):
    """A machine at one moment, and what the config makes of it."""

    config: AgentConfig
    machine: Machine
    host: Host
    kinds: dict[str, Kind]  # These are by name, and act on the devices as this survey has found them.
    kind_names: dict[str, str]  # This has the name of each offered device's kind, by device id.
    missing_hints: dict[str, str]  # This says, by id, where a held device that is missing may have gone.
    card_summaries: list[CardSummary]  # Every card has a summary, whether it is offered or not.
    warnings: list[str]


def survey_machine(
    root: Path,
    config: AgentConfig,
    known_devices: Mapping[str, Known] = {},
    held_units: Sequence[Unit] = (),
    notes: Mapping[str, str] = {},
    health: HealthMonitor | None = None,
) -> Survey:
    """Read the machine under `root`, and work out what the config offers of it. This changes nothing.

    `known_devices` are the devices as last reported, by id. `held_units` are the units that claims hold
    on them, and `notes` are the journal's. A running agent passes its own monitor as `health`.
    """
    machine, critical_uses = read_machine(root), read_critical_uses(root)
    users, held_ids = DeviceUsers(root), {unit.device for unit in held_units}

    def find_host_use(device_id: str, location: str) -> str | None:
        if critical_use := critical_uses.get(location):
            return critical_use
        # Whoever has the disks of a held device open is its tenant.
        return None if device_id in held_ids else users.find_disk_user(location)

    pci = PciKind(root, machine, config, critical_uses, known_devices, held_units, users, notes)
    usb = UsbKind(root, machine, config, find_host_use)
    kinds: dict[str, Kind] = {"pci": pci, "usb": usb, "declared": DeclaredKind(root, config, find_host_use)}
    devices_by_kind = {name: _discover_with_health(kind) for name, kind in kinds.items()}
    warnings = [*_find_sysfs_warnings(root, config, pci), *_find_warnings(machine, config, pci, usb)]
    for plugin_name, settings in config.kinds.items():
        plugin_class, kind_name = load_plugin_kind(plugin_name, config.source), f"kinds.{plugin_name}"
        try:
            kinds[kind_name] = plugin_class(settings, root)
            devices_by_kind[kind_name] = _discover_with_health(kinds[kind_name])
        except BadInput:
            raise
        except Exception as error:  # The plugin's devices go missing, and the others are still served.
            warnings.append(f"{kind_name} of {config.source} failed: {error!r}")
    all_devices = [device for devices in devices_by_kind.values() for device in devices]
    health = health or open_monitor(root)
    offered_cards = [summary.card for summary in pci.card_summaries if summary.device]
    all_devices = bar_devices_with_hidden_users(root, all_devices, offered_cards, is_managed=config.manage)
    all_devices = bar_classes_of_nova(config, all_devices)
    all_devices = health.check(config.health, all_devices, offered_cards)
    warnings += health.warnings
    host = _build_host(root, machine, config, critical_uses, all_devices, pci.host_attributes)
    offered_ids = {device.id for device in host.devices}
    unselected_ids = _find_unselected_ids(root, config, known_devices, pci, usb)
    host = replace(host, unoffered=find_unoffered_ids(config, known_devices, offered_ids, unselected_ids))
    warnings += (
        f"{selector.label} of {config.source} matches no offered device"
        for selector in find_unmatched_selectors(host, config.kubernetes)
    )
    kind_names = {device.id: name for name, devices in devices_by_kind.items() for device in devices}
    missing_hints = {
        device_id: f"{address} may be it, but no serial number shows that"
        for address, device_id in pci.suspected_ids.items()
    }
    checked_by_id = {device.id: device for device in all_devices}
    card_summaries = [
        summary._replace(device=checked_by_id[summary.device.id]) if summary.device else summary
        for summary in pci.card_summaries
    ]
    return Survey(config, machine, host, kinds, kind_names, missing_hints, card_summaries, warnings)


def _discover_with_health(kind: Kind) -> list[Device]:
    return [replace(device, fault=kind.health(device) or device.fault) for device in kind.discover()]


def _find_unselected_ids(
    root: Path, config: AgentConfig, known_devices: Mapping[str, Known], pci: PciKind, usb: UsbKind
) -> set[str]:
    """Return the ids that the machine's PCI functions and USB devices would have, unless they are offered.

    A card that the config wants is left out if it cannot show its offers, or has left the driver or the
    interface that it was reported with. It then becomes missing.
    """
    ids = {device_id for device_id, match in usb.matches_by_id.items() if match.rule is None}
    for summary in pci.card_summaries:
        card = summary.card
        ids.update(companion.address for companion in card.companions)
        if summary.device:
            continue
        lost_facts = _find_lost_facts(card, known_devices.get(card.id))
        if not (_is_wanted(card, config, lost_facts) and (lost_facts or _cannot_show_offers(root, card))):
            ids.add(card.id)
    return ids


def _find_lost_facts(card: PciCard, known: Known | None) -> dict[str, list[str]]:
    """Return the driver and the interface that a card was last reported with, if it has them no longer."""
    reported, facts = known.attributes if known else {}, card.facts(card.function)
    return {
        key: [reported[key]]
        for key in ("driver", "interface")
        if key in reported and reported[key] not in facts.get(key, ())
    }


def _is_wanted(card: PciCard, config: AgentConfig, lost_facts: Mapping[str, list[str]]) -> bool:
    """Return whether a rule matches a card, and no exclusion matches it, its VFs or what travels with it."""
    parts = (card.function, *card.companions, *card.vfs.values())
    if any(selector.matches(card.facts(part)) for part in parts for selector in config.exclude):
        return False
    # A card stops being an mdev parent when it loses its driver.
    facts = {**card.facts(card.function), "mdev_parent": [card.name]}
    earlier_facts = {**facts, **lost_facts}
    return any(
        rule.selector.matches(facts) or rule.selector.matches(earlier_facts) for rule in config.devices
    )


def _cannot_show_offers(root: Path, card: PciCard) -> bool:
    """Return whether a card is sick, or lacks the driver or the NVML that lists its types and profiles."""
    has_no_driver = card.function is not None and not card.function.driver
    return has_no_driver or bool(card.nvml_problem) or any(find_card_faults(root, card))


def _build_host(
    root: Path,
    machine: Machine,
    config: AgentConfig,
    critical_uses: CriticalUses,
    devices: Sequence[Device],
    found_attributes: dict[str, str],
) -> Host:
    """Return the host document with these devices, checked as the server would check it."""
    numa_nodes = build_numa_nodes(machine.numa, config)
    if config.root == "nova":  # Nova reports the CPUs and the memory itself.
        numa_nodes = tuple(replace(node, resources={}, cores=()) for node in numa_nodes)
    name = config.name or machine.name
    machine_ids = read_fingerprints(root, machine, name, critical_uses, is_managed=config.manage)
    host = Host(
        name=name,
        root=config.root,
        machine=machine_ids[0] if machine_ids else None,
        machine_aliases=tuple(machine_ids[1:]),
        managed=config.manage,
        traits=config.traits,
        attributes=machine.processor | found_attributes | config.attributes,
        resources=config.resources,
        numa=numa_nodes,
        devices=tuple(devices),
    )
    # A fault in the config shows here, where the error can name the config's file.
    host = read_host(Field(msgspec.to_builtins(host, str_keys=True), f"the host that {config.source} gives"))
    return with_configured_allocators(host, config.kubernetes)


def _find_sysfs_warnings(root: Path, config: AgentConfig, pci: PciKind) -> Iterator[str]:
    """Say so if sysfs has no card at all, although a rule or NVIDIA's driver suggests that there is one."""
    if not pci.card_summaries and (config.devices or node_exists(root, NVIDIA_CONTROL_NODE)):
        yield (
            f"{root / 'sys'} lists no PCI device, so no GPU or other card can be offered. If this is a "
            "container or a sandbox, run Slotwise on its host, or give it the host's /sys"
        )


def _find_warnings(machine: Machine, config: AgentConfig, pci: PciKind, usb: UsbKind) -> Iterator[str]:
    """Yield a message for each way in which the config does less on this machine than it seems to ask."""
    for label in _find_unused_labels(config, pci, usb):
        yield f"{label} of {config.source} matches nothing, or only what others took"
    if vm_blocker := _find_vm_blocker(pci):
        yield f"not all devices can go to a VM: {vm_blocker}. `slotwise doctor` says how to mend that"
    yield from pci.find_warnings()
    for address, device_id in pci.suspected_ids.items():
        yield f"{address} is not offered: it may be {device_id}, which is held and has gone from its address"
    yield from find_cpu_warnings(machine.numa, config)


def _find_unused_labels(config: AgentConfig, pci: PciKind, usb: UsbKind) -> list[str]:
    """Return the labels of the config's rules and exclusions that apply to no device."""
    used_labels = {
        label for summary in pci.card_summaries for label in (*summary.rule_labels, *summary.exclusion_labels)
    }
    used_labels.update(rule.selector.label for _, rule in usb.matches_by_id.values() if rule)
    selectors = (*(rule.selector for rule in (*config.devices, *config.usb)), *config.exclude)
    return [selector.label for selector in selectors if selector.label not in used_labels]


def _find_vm_blocker(pci: PciKind) -> str | None:
    """Return the first reason why an offer cannot go to a VM. Those that never can are left out."""
    for device in pci.discover():
        for offer in device.offers:
            if offer.not_for_vm and offer.mode not in CONTAINER_ONLY_MODES:
                return offer.not_for_vm
    return None

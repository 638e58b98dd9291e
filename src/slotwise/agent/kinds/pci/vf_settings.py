"""Gives a NIC's VF its claim's network settings, and afterwards puts back those that it had.

What a VF had is noted before any tenant gets it, even one that asked for no settings, because a tenant can
change the MAC by itself. Each step compares the VF with what is wanted, so it can be cut short and run again.
"""

from collections.abc import Mapping
from pathlib import Path

import msgspec
from msgspec.structs import replace

from slotwise.agent.journal import UNKNOWN_TENANTS_NOTE
from slotwise.agent.kinds.hooks import was_prepared
from slotwise.agent.kinds.pci.preconditions import require_idle
from slotwise.hardware import drivers, sriov, vf_links
from slotwise.hardware.actuator import Hands
from slotwise.hardware.vf_links import NO_GUID, NO_MAC, LinkSettings, PfPort
from slotwise.model.base import Value
from slotwise.model.errors import DeviceFault, InUse, NotYet
from slotwise.model.hosts import Device, Host
from slotwise.model.networks import VfSettings, settable_attribute
from slotwise.model.orders import Unit

_UNSET: LinkSettings = {
    "trust": "off",
    "vlan": "0",
    "max_tx_rate": "0",
    "mac": NO_MAC,
    "node_guid": NO_GUID,
    "port_guid": NO_GUID,
}
_SETTLE_SECONDS = 3


class _FoundVf(Value, frozen=True):
    """A VF before its tenant. `driver_address` is the MAC or GUID that its `host_driver` was using.

    `given` has the settings that it has since been given in full.
    """

    settings: LinkSettings
    host_driver: str | None = None
    driver_address: str | None = None
    given: VfSettings | None = None
    is_restored: bool = False


def with_settable_attributes(root: Path, host: Host) -> Host:
    """Return the host with an attribute on each NIC for each class of VFs that its agent can set up."""
    if not host.managed:
        return host
    return replace(host, devices=tuple(_with_settable_attributes(root, device) for device in host.devices))


def find_warnings(root: Path, host: Host) -> list[str]:
    """Return a warning if a managed host hands out NICs' VFs, and lacks the program that sets them up."""
    nics = (device for device in host.devices if device.attributes.get("kind") == "nic")
    has_vfs = any(offer.mode == "vfs" for nic in nics for offer in nic.offers)
    if host.managed and has_vfs and not vf_links.find_ip(root):
        return ["VFs can be given no network settings, and keep a MAC that a tenant sets. Install iproute2"]
    return []


def apply(hands: Hands, unit: Unit, pf: str, vf: str) -> None:
    """Note what a VF has, and give it the unit's settings. This also mends those that have drifted."""
    found = _read_note(hands, pf, unit)
    if found and found.is_restored:
        found = None
    if found and not unit.network:
        return
    port = vf_links.find_port(hands.root, pf)
    settings_by_index = vf_links.read_settings(port) if port else {}
    is_with_tenant = found is not None and found.given == unit.network and not unit.is_new
    if port is None or unit.slot not in settings_by_index:
        # Some drivers report no VF at all, and i40e reports none while a tenant's driver resets it.
        if unit.network and not is_with_tenant:
            raise NotYet(f"{pf} does not report the settings of VF {unit.slot}")
        return
    current = settings_by_index[unit.slot]
    found = found or _note_as_found(hands, unit, pf, vf, port, current)
    if not unit.network:
        return
    wanted = _as_link_settings(unit.network)
    if is_with_tenant:
        if current.get("trust") == "on":  # A trusted tenant may change its MAC.
            wanted.pop("mac", None)
        _change_for_tenant(hands, port, unit.slot, current, wanted)
        return
    _require_address_unused(hands, unit, port, settings_by_index)
    needs_rebinding = unit.attach == "container" and _has_other_address(hands, unit.network, vf)
    # After a reboot, a tenant that has started first must still be put on its VLAN.
    if needs_rebinding or (unit.is_new and _find_changes(current, wanted)):
        require_idle(hands.root, [vf])
    if needs_rebinding:
        sriov.unbind_host_driver(hands, vf)
    _change_for_tenant(hands, port, unit.slot, current, wanted)
    _bind_as_found(hands, vf, found)
    _write_note(hands, pf, unit, replace(found, given=unit.network))


def require_address_taken(hands: Hands, unit: Unit, vf: str) -> None:
    """Raise `NotYet` unless the host driver of a new container's VF is using the unit's MAC or GUID."""
    if unit.is_new and (network := unit.network):
        error = NotYet(f"the driver of {vf} has not taken its new address: is the interface of its PF up?")
        hands.expect(lambda: not _has_other_address(hands, network, vf), error, _SETTLE_SECONDS)


def restore(hands: Hands, unit: Unit, pf: str, vf: str, *, is_cleaning: bool) -> None:
    """Put back what a VF had. This is done once, so that it does not undo what a `clean` command sets."""
    found = _read_note(hands, pf, unit)
    if found.is_restored if found else not (is_cleaning and _may_have_lost_note(unit, hands)):
        return
    port = vf_links.find_port(hands.root, pf)
    current = vf_links.read_settings(port).get(unit.slot) if port else None
    if port is None or current is None:
        raise NotYet(f"{pf} does not report the settings of VF {unit.slot}")
    found = found or _note_as_found(hands, unit, pf, vf, port, current)
    changes = _find_changes(current, found.settings)
    driver_address = vf_links.read_driver_address(hands.root, vf, port.link_layer)
    # A driver that stayed would go on using the tenant's address, and could write it back to the PF.
    needs_rebinding = driver_address and (driver_address != found.driver_address or "mac" in changes)
    if needs_rebinding or changes:
        require_idle(hands.root, [vf])
    if needs_rebinding:
        sriov.unbind_host_driver(hands, vf)
    _change(hands, port, unit.slot, current, found.settings)
    _bind_as_found(hands, vf, found)
    _write_note(hands, pf, unit, replace(found, is_restored=True))


def forget(hands: Hands, unit: Unit, pf: str) -> None:
    """Drop the note on a VF that has been restored, or is gone."""
    hands.notes.pop(_note_key(pf, unit), None)


def _with_settable_attributes(root: Path, device: Device) -> Device:
    if device.attributes.get("kind") != "nic" or "address" not in device.attributes:
        return device
    vf_classes = {offer.resource_class for offer in device.offers if offer.mode == "vfs"}
    # A need cannot tell a VF from another unit of its class on the same device.
    other_classes = {offer.resource_class for offer in device.offers if offer.mode != "vfs"}
    port = vf_links.find_port(root, device.attributes["address"])
    names = sorted(map(settable_attribute, vf_classes - other_classes))
    return (
        replace(device, attributes=device.attributes | dict.fromkeys(names, port.link_layer))
        if port
        else device
    )


def _as_link_settings(network: VfSettings) -> LinkSettings:
    if network.guid:  # mlx5 keeps the port of a new VF down until it is told to follow the PF's.
        return {"node_guid": network.guid, "port_guid": network.guid, "state": "auto"}
    trust = None if network.trust is None else "on" if network.trust else "off"
    values = {"trust": trust, "vlan": network.vlan, "max_tx_rate": network.rate, "mac": network.mac}
    return {keyword: str(value) for keyword, value in values.items() if value is not None}


def _find_changes(current: LinkSettings, wanted: LinkSettings) -> LinkSettings:
    return {keyword: words for keyword, words in wanted.items() if current.get(keyword) != words}


def _change(hands: Hands, port: PfPort, index: int, current: LinkSettings, wanted: LinkSettings) -> None:
    """Write the settings that differ, and read them back.

    The others are left alone: drivers refuse what they do not support even if it changes nothing.
    """
    changes = _find_changes(current, wanted)
    for keyword, words in changes.items():
        vf_links.write_setting(hands, port, index, keyword, words)
    if changes:
        hands.expect(
            lambda: not _find_changes(vf_links.read_settings(port).get(index, {}), changes),
            NotYet(f"{port.interface} has not kept the new {' and '.join(changes)} of VF {index}"),
            _SETTLE_SECONDS,
        )


def _change_for_tenant(
    hands: Hands, port: PfPort, index: int, current: LinkSettings, wanted: LinkSettings
) -> None:
    """Make a claim's settings. If the driver refuses one, the VF is sound: no request may quarantine it."""
    try:
        _change(hands, port, index, current, wanted)
    except DeviceFault as error:
        is_rate = "max_tx_rate" in error.detail
        raise InUse(
            error.detail + (". A rate needs a link that is up, and that fast" if is_rate else "")
        ) from None


def _require_address_unused(
    hands: Hands, unit: Unit, port: PfPort, settings_by_index: Mapping[int, LinkSettings]
) -> None:
    """Raise `NotYet` if another VF of the port has the unit's address, as one that was set by hand may.

    A claim that is placed again may swap its VFs' addresses, so one that is to get another does not count.
    One that it has given up does, until it is clean.
    """
    address = unit.network and (unit.network.mac or unit.network.guid)
    siblings = (other for other in hands.others if (other.grant, other.device) == (unit.grant, unit.device))
    own_slots = {unit.slot, *(sibling.slot for sibling in siblings if sibling.network != unit.network)}
    for index, settings in settings_by_index.items():
        if index not in own_slots and address in settings.values():
            raise NotYet(f"VF {index} of {port.interface} has the address {address} already")


def _has_other_address(hands: Hands, network: VfSettings, vf: str) -> bool:
    wanted = network.mac or network.guid
    return bool(wanted) and vf_links.read_driver_address(hands.root, vf, network.link_layer) not in (
        None,
        wanted,
    )


def _bind_as_found(hands: Hands, vf: str, found: _FoundVf) -> None:
    """Give a VF its host driver back, which reads the MAC or GUID only as it binds.

    A VF that has been moved to another driver is left to `drivers.restore_binding`.
    """
    if found.host_driver and not drivers.was_moved(hands, vf):
        sriov.bind_if_unbound(hands, vf, found.host_driver)


def _may_have_lost_note(unit: Unit, hands: Hands) -> bool:
    """Return whether the unit's settings may have been applied under a journal that has since been lost."""
    is_unrecorded = not (unit.is_new or was_prepared(unit, hands))
    return bool(unit.network) and is_unrecorded and UNKNOWN_TENANTS_NOTE in hands.notes


def _note_as_found(
    hands: Hands, unit: Unit, pf: str, vf: str, port: PfPort, current: LinkSettings
) -> _FoundVf:
    """Note what a VF has now. Settings that an earlier journal may have made are noted as unset."""
    host_driver = sriov.read_host_driver(hands.root, vf)
    if unit.network and _may_have_lost_note(unit, hands):
        own_keywords = _as_link_settings(unit.network)
        unset = {keyword: words for keyword, words in _UNSET.items() if keyword in own_keywords}
        found = _FoundVf(current | unset, host_driver)
    else:
        found = _FoundVf(current, host_driver, vf_links.read_driver_address(hands.root, vf, port.link_layer))
    _write_note(hands, pf, unit, found)
    return found


def _read_note(hands: Hands, pf: str, unit: Unit) -> _FoundVf | None:
    note = hands.notes.get(_note_key(pf, unit))
    return msgspec.json.decode(note, type=_FoundVf) if note else None


def _write_note(hands: Hands, pf: str, unit: Unit, found: _FoundVf) -> None:
    hands.notes[_note_key(pf, unit)] = msgspec.json.encode(found).decode()


def _note_key(pf: str, unit: Unit) -> str:
    return f"settings of VF {unit.slot} of {pf}"

"""Reads and sets what a NIC's physical function (PF) keeps for each VF, such as its MAC and VLAN.

It uses iproute2's `ip`. These settings outlive a reset of the VF and a change of its driver, but no reboot.
"""

import os
import shutil
import subprocess
from pathlib import Path
from typing import NamedTuple

import msgspec
from msgspec import field

from slotwise.hardware import sysfs
from slotwise.hardware.actuator import Hands
from slotwise.hardware.network_ports import list_own_interfaces
from slotwise.hardware.pci import function_folder
from slotwise.model.errors import DeviceFault, NotYet
from slotwise.model.networks import LinkLayer

NO_MAC = "00:00:00:00:00:00"
# mlx5 shows zeros for a GUID that was never set, but takes all ones as the way to unset it.
NO_GUID = "ff:ff:ff:ff:ff:ff:ff:ff"
_ZERO_GUID = "00:00:00:00:00:00:00:00"
_LINK_LAYERS_BY_TYPE: dict[int | None, LinkLayer] = {1: "ethernet", 32: "infiniband"}  # These are ARPHRD_*.
_PROGRAM_FOLDERS = ("usr/sbin", "sbin", "usr/bin", "bin")
_IP_SECONDS = 20
# i40e and ice answer so while a VF is being reset, which each change of its settings sets off.
_BUSY_MESSAGES = ("Resource temporarily unavailable", "Device or resource busy")

LinkSettings = dict[str, str]
"""A VF's settings as `ip link set DEVICE vf N` takes them: the words that follow each keyword."""


class PfPort(NamedTuple):
    """The interface through which a PF's VFs are set up, and the path of the `ip` that does so."""

    interface: str
    link_layer: LinkLayer
    ip: str


class _ShownVlan(msgspec.Struct):
    vlan: int = 0
    qos: int = 0
    protocol: str | None = None


class _ShownRate(msgspec.Struct):
    max_tx: int = 0


class _ShownVf(msgspec.Struct):
    """One VF in the output of `ip -json link show`."""

    vf: int
    address: str = NO_MAC
    vlan_list: list[_ShownVlan] = []
    rate: _ShownRate = field(default_factory=_ShownRate)
    trust: bool | None = None
    link_state: str | None = None
    node_guid: str = field(default=_ZERO_GUID, name="node guid")
    port_guid: str = field(default=_ZERO_GUID, name="port guid")


class _ShownLink(msgspec.Struct):
    vfinfo_list: list[_ShownVf] = []


def find_ip(root: Path) -> str | None:
    """Return the path of `ip`. It is under `root`, so a copied tree never leads to this machine's NICs."""
    return shutil.which("ip", path=os.pathsep.join(str(root / name) for name in _PROGRAM_FOLDERS))


def find_port(root: Path, pf: str) -> PfPort | None:
    """Return a PF's port, or None if its VFs cannot be set up.

    A function with two ports has none, since nothing says which of them a VF is on.
    """
    folder = function_folder(root, pf)
    interfaces = list_own_interfaces(folder)
    if len(interfaces) != 1:
        return None
    link_layer = _LINK_LAYERS_BY_TYPE.get(sysfs.read_int(folder / "net" / interfaces[0] / "type"))
    ip = find_ip(root)
    return PfPort(interfaces[0], link_layer, ip) if link_layer and ip else None


def read_settings(port: PfPort) -> dict[int, LinkSettings]:
    """Return the settings of a port's VFs, by index. A driver leaves out a VF that it cannot report now."""
    command = [port.ip, "-json", "link", "show", "dev", port.interface]
    try:
        output = subprocess.run(command, capture_output=True, timeout=_IP_SECONDS, check=True).stdout
        links = msgspec.json.decode(output, type=list[_ShownLink])
    except (OSError, subprocess.SubprocessError, msgspec.DecodeError) as error:
        raise NotYet(f"the VFs of {port.interface} cannot be read: {error}") from None
    return {vf.vf: _as_settings(vf, port.link_layer) for link in links for vf in link.vfinfo_list}


def write_setting(hands: Hands, port: PfPort, index: int, keyword: str, words: str) -> None:
    """Change one setting of a VF. Raise `NotYet` if its driver is busy, and `DeviceFault` if it refuses."""
    command = [port.ip, "link", "set", "dev", port.interface, "vf", str(index), keyword, *words.split()]
    try:
        hands.run(command, {"LC_ALL": "C"}, _IP_SECONDS)
    except DeviceFault as error:
        cause = error.detail.rpartition(": ")[2]
        error_class = NotYet if cause in _BUSY_MESSAGES else DeviceFault
        raise error_class(
            f"{port.interface} did not take `{keyword} {words}` for VF {index}: {cause}"
        ) from None


def read_driver_address(root: Path, vf: str, link_layer: LinkLayer) -> str | None:
    """Return the MAC or GUID that a VF's own driver is using, or None if the host does not see one."""
    folder = function_folder(root, vf)
    if link_layer == "ethernet":
        names = list_own_interfaces(folder)
        return sysfs.read_text(folder / "net" / names[0] / "address") if names else None
    adapters = sysfs.list_names(folder / "infiniband")
    guid = sysfs.read_text(folder / "infiniband" / adapters[0] / "node_guid") if adapters else None
    return bytes.fromhex(guid.replace(":", "")).hex(":") if guid else None  # It comes in groups of four.


def _as_settings(vf: _ShownVf, link_layer: LinkLayer) -> LinkSettings:
    """Return a VF's settings in the order in which to write them.

    Trust is first, because i40e drops a VF's extra MAC filters when it loses trust.
    """
    if link_layer == "infiniband":
        guids = {"node_guid": vf.node_guid, "port_guid": vf.port_guid}
        settings = {name: NO_GUID if guid == _ZERO_GUID else guid for name, guid in guids.items()}
        return settings | ({"state": vf.link_state} if vf.link_state else {})
    tag = vf.vlan_list[0] if vf.vlan_list else _ShownVlan()
    vlan = (
        f"{tag.vlan}{f' qos {tag.qos}' if tag.qos else ''}{f' proto {tag.protocol}' if tag.protocol else ''}"
    )
    trust = "on" if vf.trust else "off"
    return {"trust": trust, "vlan": vlan, "max_tx_rate": str(vf.rate.max_tx), "mac": vf.address}

"""Finds the PCI functions through which a host controls its NVSwitches.

Up to the HGX H200, each NVSwitch is a function of its own. From the HGX B200 on, the switches are behind a
ConnectX adapter, the *bridge*, which only its Vital Product Data tells apart from the host's NICs.
"""

from functools import lru_cache
from pathlib import Path

from slotwise.hardware import sysfs
from slotwise.hardware.pci import function_folder

NVSWITCH_DRIVER = "nvidia-nvswitch"
_MELLANOX = "0x15b3"
_BRIDGE_MARK = b"SMDL=SW_MNG"


def find_bridge_addresses(root: Path) -> list[str]:
    """Return the physical functions of the bridge. Only some of them have the mark, and only root sees it."""
    folders = (function_folder(root, name) for name in sysfs.list_names(root / "sys/bus/pci/devices"))
    adapters = [
        folder
        for folder in folders
        if sysfs.read_text(folder / "vendor") == _MELLANOX and not sysfs.read_link_name(folder / "physfn")
    ]
    bridge_slots = {folder.stem for folder in adapters if _is_marked(folder / "vpd")}
    return [folder.name for folder in adapters if folder.stem in bridge_slots]


def list_switch_nodes(root: Path) -> list[str]:
    """Return the /dev paths of the NVSwitches on NVIDIA's driver. Nothing says which switch has which."""
    return [f"/dev/{path.name}" for path in sysfs.list_numbered(root / "dev", NVSWITCH_DRIVER).values()]


def _is_marked(vpd_path: Path) -> bool:
    try:
        return _read_mark(vpd_path, vpd_path.stat().st_ino)
    except OSError:
        return False


@lru_cache(maxsize=256)
def _read_mark(vpd_path: Path, _inode: int) -> bool:
    """Read the data, which is slow. The `_inode` is in the cache's key because a new device has a new one."""
    return _BRIDGE_MARK in vpd_path.read_bytes()

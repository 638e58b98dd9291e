"""Creates and removes the SR-IOV virtual functions (VFs) of a physical function (PF), and rebinds them.

The kernel creates all of a PF's VFs at once, and removes them all at once. The count from before the first
change is saved in `hands.notes` for `restore_vfs`. Throughout, `pf` is the PF's PCI address.
"""

from pathlib import Path

from slotwise.hardware import sysfs
from slotwise.hardware.actuator import Hands
from slotwise.hardware.nvidia import sriov_manage
from slotwise.hardware.pci import function_folder, is_on_vfio, read_vf_addresses
from slotwise.model.errors import NotYet

_APPEAR_SECONDS = 5


def set_vf_count(hands: Hands, pf: str, count: int | str) -> None:
    """Set how many VFs a PF has, without saving how many it had.

    NVIDIA's driver takes no write. Its script enables all of the VFs, or none.
    """
    folder = function_folder(hands.root, pf)
    if sysfs.read_link_name(folder / "driver") == "nvidia":
        sriov_manage.set_vfs(hands, pf, enabled=bool(int(count)))
    else:
        hands.write(folder / "sriov_numvfs", str(count))


def create_vfs(hands: Hands, pf: str, count: int) -> None:
    """Give a PF `count` VFs, unless it has some, and wait until they appear.

    The kernel's autoprobe is off meanwhile, so that they get no driver and the host never starts to use one.
    """
    folder = function_folder(hands.root, pf)
    if not read_vf_addresses(folder):
        driver = sysfs.read_link_name(folder / "driver")
        if not driver:
            raise NotYet(f"{pf} has no driver yet, so it cannot have VFs")
        hands.notes.setdefault(_count_note_key(pf), "0")
        if driver != "nvidia":  # NVIDIA's VFs work only on that driver.
            _disable_autoprobe(hands, pf)
        set_vf_count(hands, pf, count)
    _restore_autoprobe(hands, pf)
    hands.expect(
        lambda: read_vf_addresses(folder), NotYet(f"the VFs of {pf} have not appeared"), _APPEAR_SECONDS
    )


def remove_vfs(hands: Hands, pf: str) -> None:
    """Remove all of a PF's VFs."""
    if vfs := read_vf_addresses(function_folder(hands.root, pf)):
        hands.notes.setdefault(_count_note_key(pf), str(len(vfs)))
        set_vf_count(hands, pf, 0)


def restore_vfs(hands: Hands, pf: str) -> None:
    """Remove the VFs that `create_vfs` made, or bring back those that `remove_vfs` removed."""
    _restore_autoprobe(hands, pf)
    saved_count = hands.notes.get(_count_note_key(pf))
    if saved_count is not None:
        had_vfs = saved_count != "0"
        has_vfs = bool(read_vf_addresses(function_folder(hands.root, pf)))
        if had_vfs != has_vfs:
            set_vf_count(hands, pf, saved_count)
    hands.notes.pop(_count_note_key(pf), None)


def read_host_driver(root: Path, vf: str) -> str | None:
    """Return the driver of a VF, unless it is on VFIO."""
    folder = function_folder(root, vf)
    return None if is_on_vfio(folder) else sysfs.read_link_name(folder / "driver")


def unbind_host_driver(hands: Hands, vf: str) -> None:
    """Take a VF off its host driver. It is for the caller to remember which that was."""
    if read_host_driver(hands.root, vf):
        hands.write(function_folder(hands.root, vf) / "driver/unbind", vf)


def bind_if_unbound(hands: Hands, vf: str, driver: str) -> None:
    if not sysfs.read_link_name(function_folder(hands.root, vf) / "driver"):
        hands.write(hands.root / "sys/bus/pci/drivers" / driver / "bind", vf)


def _disable_autoprobe(hands: Hands, pf: str) -> None:
    path = function_folder(hands.root, pf) / "sriov_drivers_autoprobe"
    hands.notes.setdefault(_autoprobe_note_key(pf), sysfs.read_text(path) or "1")
    hands.write(path, "0")


def _restore_autoprobe(hands: Hands, pf: str) -> None:
    saved_setting = hands.notes.get(_autoprobe_note_key(pf))
    if saved_setting is not None:
        hands.write(function_folder(hands.root, pf) / "sriov_drivers_autoprobe", saved_setting)
        del hands.notes[_autoprobe_note_key(pf)]


def _count_note_key(pf: str) -> str:
    return f"VFs of {pf}"


def _autoprobe_note_key(pf: str) -> str:
    return f"autoprobe of {pf}"

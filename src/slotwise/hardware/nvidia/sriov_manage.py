"""Runs `sriov-manage`, the script of NVIDIA's vGPU manager that enables all of a GPU's VFs, or none."""

import os
from pathlib import Path

from slotwise.hardware.actuator import Hands
from slotwise.hardware.device_users import HOST_ROOT
from slotwise.hardware.nvidia import nvml, persistence
from slotwise.model.errors import InUse

SCRIPT = "/usr/lib/nvidia/sriov-manage"
_SCRIPT_SECONDS = 120


def find_command(root: Path) -> list[str] | None:
    """Return the words that run the script, or None if it is neither beside the agent nor on its host."""
    if _has_script(root):
        return [str(root / SCRIPT.removeprefix("/"))]
    # The script needs the host's tools, which the agent's image lacks.
    return ["chroot", str(root / HOST_ROOT), SCRIPT] if _has_script(root / HOST_ROOT) else None


def set_vfs(hands: Hands, address: str, *, enabled: bool) -> None:
    """Enable or disable a GPU's VFs. The script unbinds the GPU for that, so persistence mode must be off."""
    command = find_command(hands.root)
    if command is None:
        raise InUse(f"the VFs of {address} need {SCRIPT}: install NVIDIA's vGPU manager on the host")
    with nvml.library.exclusive_access():
        persistence.turn_off(hands, address)
        hands.run([*command, "-e" if enabled else "-d", address], seconds=_SCRIPT_SECONDS)
        persistence.try_to_restore(hands, address)


def _has_script(root: Path) -> bool:
    return os.access(root / SCRIPT.removeprefix("/"), os.F_OK)

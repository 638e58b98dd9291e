"""NVMe namespaces, and erasing them."""

import re
import subprocess
from contextlib import suppress
from pathlib import Path

from slotwise.hardware import sysfs
from slotwise.hardware.hands import Hands
from slotwise.model.errors import DeviceFault

_APPEAR_SECONDS = 60


def namespaces(folder: Path) -> list[str]:
    """A controller's block devices. With multipath it has only nvme0c0n1, a hidden path to nvme0n1."""
    found = (
        re.fullmatch(r"(nvme\d+)(?:c\d+)?(n\d+)", name)
        for controller in sysfs.names(folder / "nvme")
        for name in sysfs.names(folder / "nvme" / controller)
    )
    return [f"/dev/{name[1]}{name[2]}" for name in found if name]


def await_namespaces(hands: Hands, folder: Path) -> None:
    def scanned() -> bool:
        found = namespaces(folder)
        return bool(found) and all((hands.root / node[1:]).exists() for node in found)

    hands.expect(scanned, DeviceFault(f"{folder.name} shows no namespace"), _APPEAR_SECONDS)


def erase(hands: Hands, folder: Path, seconds: float) -> None:
    """Format NVM with "user data erase", which covers spare blocks too."""
    done: set[str] = set()
    while left := [node for node in namespaces(folder) if node not in done]:  # the scan may still be going
        hands.run(["nvme", "format", left[0], "--ses=1", "--force"], seconds=seconds)
        done.add(left[0])
    hands.call("check for detached namespaces", lambda: _require_no_others(folder, len(done)))


def _require_no_others(folder: Path, erased: int) -> None:
    if detached := max(_allocated(folder) - erased, 0):
        raise DeviceFault(f"{folder.name} has {detached} detached namespaces, which were not erased")


def _allocated(folder: Path) -> int:
    """A drive that cannot list them cannot detach any."""
    for controller in sysfs.names(folder / "nvme"):
        with suppress(OSError, subprocess.SubprocessError):
            command = ["nvme", "list-ns", f"/dev/{controller}", "--all"]
            listing = subprocess.run(
                command, capture_output=True, text=True, timeout=_APPEAR_SECONDS, check=True
            )
            return listing.stdout.count("]:")
    return 0

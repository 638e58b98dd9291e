"""Reads what a VM's definition depends on in the host's processor."""

import platform
import re
from functools import cache
from pathlib import Path

from slotwise.hardware import sysfs


def read_processor_attributes(root: Path) -> dict[str, str]:
    """Return the machine's `architecture` and `cpu_vendor`, as far as it shows them."""
    return dict(_read_own_attributes()) if root == Path("/") else _read_attributes(root, None)


@cache
def _read_own_attributes() -> dict[str, str]:
    """These never change, and some kernels interrupt every CPU for a read of /proc/cpuinfo."""
    return _read_attributes(Path("/"), platform.machine())


def _read_attributes(root: Path, architecture: str | None) -> dict[str, str]:
    vendor = re.search(r"^vendor_id\s*: *(\S+)", sysfs.read_text(root / "proc/cpuinfo") or "", re.MULTILINE)
    attributes = {
        "architecture": architecture or sysfs.read_text(root / "proc/sys/kernel/arch"),
        "cpu_vendor": vendor[1] if vendor else None,
    }
    return {name: value for name, value in attributes.items() if value}

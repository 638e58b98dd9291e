"""Reads the error counters that amdgpu keeps for each block of a GPU, which AMD calls RAS counters."""

import re
from collections.abc import Iterator
from pathlib import Path

from slotwise.hardware import sysfs
from slotwise.hardware.health.faults import HardwareFault

_COUNTER_SUFFIX = "_err_count"
_REMEDY = "Reboot the host. If the error returns, replace the GPU."
# A counter's file has a line "ue: N" for uncorrectable errors, and "ce: N" for harmless, corrected ones.
_UNCORRECTABLE_ERRORS = re.compile(r"^ue: [1-9]", re.MULTILINE)


def find_ras_faults(folder: Path) -> Iterator[HardwareFault]:
    """Yield a fault for each block of an awake GPU that has had an uncorrectable error."""
    for name in sysfs.list_names(folder / "ras"):
        if not name.endswith(_COUNTER_SUFFIX):
            continue
        if _UNCORRECTABLE_ERRORS.search(sysfs.read_text(folder / "ras" / name) or ""):
            block = name.removesuffix(_COUNTER_SUFFIX)
            yield HardwareFault(
                f"{folder.name} has had an uncorrectable error in its {block} block",
                _REMEDY,
            )


def is_ras_fault(fault: HardwareFault) -> bool:
    return fault.remedy == _REMEDY

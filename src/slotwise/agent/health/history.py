"""What the agent remembers about its devices' health across restarts, in health.json.

The fields of `HealthHistory`, `XidMark`, `LinkHistory`, `StoredFaults`, `ReportedHealth` and `HardwareFault`
are a stored format.
"""

import re
from collections.abc import Callable, Mapping
from pathlib import Path

import msgspec
from msgspec.structs import replace

from slotwise.agent.health.hold_down import ReportedHealth
from slotwise.hardware.health.amd_ras import is_ras_fault
from slotwise.hardware.health.faults import HardwareFault
from slotwise.hardware.health.xids import XidAction
from slotwise.hardware.nvidia.gpu_faults import outlives_reboot
from slotwise.model.base import Value
from slotwise.model.errors import BadInput
from slotwise.model.handles import PCI_ADDRESS

_REPAIR_PREFIX = "slotwise: repaired "
_REPAIR_NOTICE = re.compile(f"{_REPAIR_PREFIX}(?P<address>{PCI_ADDRESS.pattern})")


class XidMark(Value, frozen=True):
    """An Xid whose remedy has not happened yet."""

    action: XidAction
    driver: str | None = None  # The GPU was bound to this when the Xid was read.
    binding: int | None = None  # This is the inode of its `driver` link, which is new at each bind.


class LinkHistory(Value, frozen=True):
    """The best that a card's links have been. It outlives a reboot, at which a link may fail to return."""

    model: str = ""  # Another model at the same address starts anew.
    widest: int = 0
    accepted_width: int = 0  # An operator has said that this width is right.
    cabled_ports: dict[str, bool] = {}  # A port is False if an operator has said that it has no cable.
    full_speed_width: int = 0  # The link last had this. It stands in while a graphics card is idle.
    lost_ports: tuple[str, ...] = ()  # These were found to have lost their links, and have not been up since.
    binding: str = ""  # This is new at each boot, and each time that the card is bound to a driver.
    rebound_at: float | None = None  # The agent saw `binding` change at this time of the monotonic clock.


class StoredFaults(Value, frozen=True):
    """The faults that a card had when it was last read. Another model or serial number is another card."""

    faults: tuple[HardwareFault, ...]
    model: str
    serial: str | None = None


class HealthHistory(Value, frozen=True):
    """The contents of health.json. Its mappings are by PCI address, except for `reported`."""

    boot: str = ""  # This is the kernel's id of the boot in which the history was written.
    sequence: int = -1  # The kernel's log has been acted on up to this record.
    xids: dict[str, dict[int, XidMark]] = {}  # A GPU's marks are by their Xid.
    links: dict[str, LinkHistory] = {}
    nvml_faults: dict[str, StoredFaults] = {}
    faults_while_awake: dict[str, StoredFaults] = {}  # These are the faults of links and counters.
    skipped_checks: frozenset[str] = frozenset()  # These were left out of `faults_while_awake`.
    reported: dict[str, ReportedHealth] = {}  # These are by device id. The monotonic clock lasts for a boot.


def load_history(path: Path | None, boot: str) -> HealthHistory:
    """Return the stored history as it stands in this boot. Raise `BadInput` if its file is damaged."""
    try:
        stored = msgspec.json.decode(path.read_bytes(), type=HealthHistory) if path else HealthHistory()
    except (FileNotFoundError, NotADirectoryError):
        stored = HealthHistory()
    except (OSError, msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise BadInput(f"{path}: cannot be read: {error}") from None
    return stored if stored.boot == boot else _after_reboot(stored, boot)


def _after_reboot(history: HealthHistory, boot: str) -> HealthHistory:
    """Return the history without the faults that a reboot mends. Each hold-down starts again at the boot."""
    return replace(
        history,
        boot=boot,
        sequence=-1,
        xids={},
        nvml_faults=_keep_faults(history.nvml_faults, outlives_reboot),
        faults_while_awake=_keep_faults(history.faults_while_awake, lambda fault: not is_ras_fault(fault)),
        reported={
            device_id: ReportedHealth(reported.fault, is_flapping=True, last_sick_at=0)
            for device_id, reported in history.reported.items()
            if reported.is_flapping
        },
    )


def _keep_faults(
    stored_by_address: Mapping[str, StoredFaults], is_lasting: Callable[[HardwareFault], bool]
) -> dict[str, StoredFaults]:
    return {
        address: replace(stored, faults=lasting_faults)
        for address, stored in stored_by_address.items()
        if (lasting_faults := tuple(filter(is_lasting, stored.faults)))
    }


def repair_command(address: str) -> str:
    """Return the command with which root tells the agent that a card is as it should be.

    The notice goes to the kernel's log, which orders it against the Xids before and after it.
    """
    return f"`echo {_REPAIR_PREFIX}{address} > /dev/kmsg`"


def parse_repair_notice(message: str) -> str | None:
    """Return the address that a message of the kernel's log says has been repaired, if it says so."""
    notice = _REPAIR_NOTICE.fullmatch(message.strip())
    return notice["address"] if notice else None

"""Decides which fault to report for a device, so that one which flaps does not churn the ledger.

A fault is reported at once, and is cleared as soon as it has gone. If it then returns within the hold-down
time, it is *flapping*, and is not cleared again until it has stayed away for that time. For example, with
a hold-down of 300 seconds:

    second     0     15     30     45     60     75    ...    360
    found      down  -      down   -      down   -            -
    reported   down  -      down   down   down   down         -

A fault gives way to another at most once in that time too.
"""

from collections.abc import Sequence

from msgspec.structs import replace

from slotwise.hardware.health.faults import HardwareFault
from slotwise.model.base import Value

_LONG_AGO = -1e9  # JSON has no infinity.


class ReportedHealth(Value, frozen=True):
    """The fault that is reported for a device, and when it has changed. Times are by the monotonic clock."""

    fault: HardwareFault | None = None
    is_flapping: bool = False
    last_sick_at: float = _LONG_AGO
    cleared_at: float = _LONG_AGO
    replaced_at: float = _LONG_AGO


def apply_hold_down(
    reported: ReportedHealth, found: Sequence[HardwareFault], now: float, hold_down_seconds: float
) -> ReportedHealth:
    """Return what to report, given the faults that have been `found` just now, with the gravest first."""
    if not found:
        is_held_down = reported.is_flapping and now - reported.last_sick_at < hold_down_seconds
        return reported if reported.fault is None or is_held_down else ReportedHealth(cleared_at=now)
    if reported.fault is None:
        is_flapping = now - reported.cleared_at < hold_down_seconds
        return ReportedHealth(found[0], is_flapping, last_sick_at=now)
    if found[0] != reported.fault and now - reported.replaced_at >= hold_down_seconds:
        return replace(reported, fault=found[0], last_sick_at=now, replaced_at=now)
    # Only a flapping fault needs this time, and each change of it is a write to the disk.
    return replace(reported, last_sick_at=now) if reported.is_flapping else reported


def still_matters(reported: ReportedHealth, now: float, hold_down_seconds: float) -> bool:
    """Return whether a device has a fault, or had one so lately that another would be flapping."""
    return reported.fault is not None or now - reported.cleared_at < hold_down_seconds

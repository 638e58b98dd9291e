"""The results of a simulation. `slotwise simulate --json` prints a `SimulationRun` for each policy."""

from msgspec import field

from slotwise.model.base import Value
from slotwise.model.reasons import Reason


class DeviceShares(Value, frozen=True):
    """Parts, from 0 to 1, of the devices that offer a class which the trace asks for. They do not overlap.

    Claims take what is `allocated`. What is `fragmented` is free, but on a host where a request does not
    fit. What is `stranded` is unused, but out of service, being cleaned or kept for a waiting claim.
    """

    allocated: float
    fragmented: float
    stranded: float


SHARE_NAMES = DeviceShares.__struct_fields__


class UsageSample(DeviceShares, frozen=True):
    """The means over the time from `at` to `until`, in seconds."""

    at: float
    until: float


class DeviceUsage(Value, frozen=True):
    """Fragmentation is judged by the commonest requests, which are the share `judged_by` of all replicas.

    Unless `exact`, a search was cut short, and more may be fragmented.
    """

    count: int
    mean: DeviceShares
    peak: DeviceShares
    last: DeviceShares
    judged_by: float
    exact: bool


class MeanUnits(Value, frozen=True):
    """A class's `Count`, averaged over time."""

    resource_class: str = field(name="class")
    total: float
    free: float
    held: float
    occupied: float
    stranded: float
    displaced: float
    kubernetes: float


class OutcomeCause(Value, frozen=True):
    """So many rows share a `reason`. The first is `row`, which `wanted` this, and `detail` explains it.

    There is no `reason` where a limit refused them, such as the length of the queue.
    """

    count: int
    reason: Reason | None
    row: str
    wanted: str
    detail: str


class SimulationRun(Value, frozen=True):
    """Each row of the trace is `granted`, `refused`, `undecided` or `still_waiting` after `seconds`.

    Waits are in seconds, over all rows that were granted or still wait; the latter count until the end.
    `causes` has the commonest for each outcome but `granted`. Where the fleet has no device that the trace
    asks for, there are no `devices` and no `samples`.

    With `backfill`, the scheduler knew the rows' durations. Of the rows that were `told_a_start` while they
    waited, `started_late` were granted, or were still waiting, after the first time that they were told.
    """

    policy: str
    seconds: int
    granted: int
    refused: int
    undecided: int
    still_waiting: int
    mean_wait: float | None
    median_wait: int | None
    p95_wait: int | None
    longest_wait: int | None
    causes: dict[str, tuple[OutcomeCause, ...]]
    units: tuple[MeanUnits, ...]
    devices: DeviceUsage | None
    samples: tuple[UsageSample, ...]
    backfill: bool = False
    told_a_start: int = 0
    started_late: int = 0

    @property
    def label(self) -> str:
        return f"{self.policy}+backfill" if self.backfill else self.policy

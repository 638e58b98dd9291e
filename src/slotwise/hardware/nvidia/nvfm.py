"""Lists, activates and deactivates Fabric Manager's partitions through its SDK, without ever loading it.

Each use runs `nvfm_probe` as a short-lived process, because the SDK's calls have no time limit of their own.
"""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

from slotwise.hardware.actuator import Hands
from slotwise.hardware.nvidia.probe_runner import ProbeFailure, ProbeRunner, build_probe_command
from slotwise.model.base import Value
from slotwise.model.errors import DeviceFault, NotYet

PartitionChange = Literal["activate", "deactivate", "resume"]

_PROBE_COMMAND = build_probe_command("nvfm_probe.py")
_CHANGE_SECONDS = 120  # On an HGX A100, an activation trains the partition's links.
_TURN_SECONDS = 2  # A reader waits this long for its turn, and then makes do with the last reading.
_LINK_FAILURE = "FM_ST_NVLINK_ERROR"


class FabricPartition(Value, frozen=True):
    """A fixed set of GPUs that reach each other over NVLink, and no other GPU, while it is active."""

    id: int
    module_ids: tuple[int, ...]
    is_active: bool


class FabricReading(Value, frozen=True):
    """What Fabric Manager said at one time."""

    partitions: tuple[FabricPartition, ...] = ()
    failure: str | None = None
    """Why it has listed nothing."""
    is_starting: bool = False

    @property
    def active_ids(self) -> set[int]:
        return {partition.id for partition in self.partitions if partition.is_active}


class Nvfm:
    """Access to the Fabric Manager of the machine at `root`, for one thread at a time.

    `probe` is the command that runs the probe, which has `seconds` for a reading.
    """

    def __init__(
        self, root: Path = Path("/"), probe: Sequence[str] = _PROBE_COMMAND, seconds: float = 10
    ) -> None:
        self.root = root
        self._probe = probe
        self._seconds = seconds
        self._runner = ProbeRunner()
        self._lock = threading.RLock()
        self._last_reading = FabricReading(failure="it is busy")

    def read(self, root: Path, address: str) -> FabricReading:
        """Return a new reading, or the last one while another thread is changing a partition."""
        if root != self.root:
            return FabricReading(failure="it is not asked about a tree that --root gives")
        if self._lock.acquire(timeout=_TURN_SECONDS):
            try:
                self._last_reading = self._ask(address)
            finally:
                self._lock.release()
        return self._last_reading

    def read_active_ids(self, root: Path, address: str) -> set[int]:
        """Return the partitions that are active now. Raise `NotYet` if Fabric Manager does not say."""
        with self.exclusive_access():
            reading = self.read(root, address)
        if reading.failure:
            raise NotYet(f"Fabric Manager lists no partitions: {reading.failure}")
        return reading.active_ids

    def change(self, hands: Hands, verb: PartitionChange, address: str, *partition_ids: int) -> None:
        """Have the probe make a change. Only a failed link is a `DeviceFault`: all else raises `NotYet`."""
        if hands.root != self.root:
            raise DeviceFault("Fabric Manager changes only the machine that it runs on")
        arguments = [verb, address, *map(str, partition_ids)]
        try:
            with self.exclusive_access():
                hands.run([*self._probe, *arguments], seconds=_CHANGE_SECONDS)
        except DeviceFault as error:
            action = "resume" if verb == "resume" else f"{verb} partition {partition_ids[0]}"
            cause = error.detail.partition(": ")[2] or f"no answer in {_CHANGE_SECONDS} seconds"
            error_type = DeviceFault if _LINK_FAILURE in cause else NotYet
            raise error_type(f"Fabric Manager does not {action}: {cause}") from None

    @contextmanager
    def exclusive_access(self) -> Iterator[None]:
        """Keep other threads from changing a partition until the block ends."""
        if not self._lock.acquire(timeout=_CHANGE_SECONDS):
            raise NotYet("another fabric partition is being changed")
        try:
            yield
        finally:
            self._lock.release()

    def _ask(self, address: str) -> FabricReading:
        try:
            return self._runner.read([*self._probe, "list", address], self._seconds, FabricReading)
        except ProbeFailure as failure:
            return FabricReading(failure=str(failure))


library = Nvfm()

"""Reads and changes GPUs through NVML, NVIDIA's management library, without ever loading it.

Each use runs `probe` as a short-lived process, for two reasons. A call of NVML can hang for good. And a
process that has loaded NVML keeps every GPU open, which blocks unbinding one and enabling its VFs.
"""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

import msgspec
from msgspec.structs import replace

from slotwise.hardware import sysfs
from slotwise.hardware.actuator import Hands
from slotwise.hardware.nvidia.probe_runner import ProbeFailure, ProbeRunner, build_probe_command
from slotwise.model.base import Value
from slotwise.model.errors import DeviceFault, NotYet

_PROBE_COMMAND = build_probe_command("probe.py")
_CHANGE_SECONDS = 60
_TURN_SECONDS = 2  # A reader waits this long for its turn, and then makes do with the last reading.

NVSWITCH = "switch"  # This stands for the far end of an NVLink that goes to an NVSwitch.
GpuOutage = Literal["lost", "needs_reset"]


class MigProfile(Value, frozen=True):
    """A MIG profile, such as 1g.5gb."""

    id: int
    name: str
    max_instances: int = msgspec.field(name="most")
    """How many instances of it a GPU can have at once."""
    size: int
    """How many memory slices an instance takes."""
    starts: tuple[int, ...]
    """The memory slices at which an instance may begin."""


class MigInstance(Value, frozen=True):
    """A MIG GPU instance that exists."""

    id: int
    profile: int
    start: int
    uuids: dict[int, str]
    """The UUIDs of its compute instances, by their ids."""


class VgpuType(Value, frozen=True):
    """A type of vGPU, such as L4-6Q."""

    id: int
    name: str
    framebuffer_mb: int | None = None
    max_instances: int = msgspec.field(name="most", default=0)
    """How many a GPU can have in equal-size mode, or 0 if that is unknown."""
    size: int = 1
    """How many placement units it takes in mixed-size mode."""
    starts: tuple[int, ...] = ()
    """The placement ids at which it may begin in mixed-size mode."""

    @property
    def mdev_type(self) -> str:
        return f"nvidia-{self.id}"


class MemoryErrors(Value, frozen=True):
    """What has gone wrong in a GPU's memory. The driver remaps a bad row to a spare one at the next reset."""

    uncorrectable_count: int = 0
    """The uncorrectable ECC errors since the driver last started the GPU."""
    is_remap_pending: bool = False
    has_remap_failed: bool = False


class NvlinkFabric(Value, frozen=True):
    """An NVLink network that spans hosts, such as a GB200 rack. Only GPUs of one clique reach each other."""

    cluster_uuid: str
    clique_id: int


class NvmlGpu(Value, frozen=True):
    """A GPU as NVML shows it."""

    uuid: str
    model: str
    minor: int
    """The number in its device node's name, as in /dev/nvidia0."""
    mig: Literal["on", "off", "pending"] | None
    """Its MIG mode, or None on a card without MIG."""
    profiles: tuple[MigProfile, ...]
    instances: tuple[MigInstance, ...]
    vgpu_types: tuple[VgpuType, ...]
    needs_vfs: bool
    """Whether its vGPUs are made on SR-IOV VFs."""
    mixed_sizes: bool
    """Whether it is in the mode that lets vGPUs of different sizes share it."""
    peers: tuple[str, ...]
    """The PCI addresses of the GPUs that it reaches over NVLink."""
    processes: tuple[int, ...] | None = None
    """The processes that have a compute or graphics context on it, or None if the driver does not say."""
    memory_errors: MemoryErrors = MemoryErrors()
    links: dict[int, str | None] | None = None
    """The far end of each NVLink that is up, by its number: a PCI address, `NVSWITCH`, or None if unknown.

    This is None if the driver says nothing of any link.
    """
    dropped_links: dict[int, str | None] = {}
    """The same for the links that an earlier reading found up, and this one does not."""
    fabric: NvlinkFabric | None = None
    module_id: int | None = None
    """Its place on its baseboard, by which Fabric Manager knows it. A PCIe card has none."""
    is_persistent: bool = False


class NvmlReading(Value, frozen=True):
    """What NVML said of all the GPUs at one time."""

    gpus: dict[str, NvmlGpu] = {}
    """The GPUs by PCI address. One that cannot be read now is as it was last seen, if it ever was."""
    problems: dict[str, str] = {}
    """Why a GPU cannot be read now, by its PCI address."""
    failure: str | None = None
    """Why NVML cannot be used at all."""
    outages: dict[str, GpuOutage] = {}
    """The GPUs whose problem is, in the driver's own word, that they are out of order."""

    def find_problem(self, address: str) -> str | None:
        """Return why this reading has nothing current about a GPU, or None if it has."""
        if problem := self.failure or self.problems.get(address):
            return problem
        return None if address in self.gpus else "not listed"


class Nvml:
    """Access to the NVML of the machine at `root`, for one thread at a time.

    `probe` is the command that runs the probe, which has `seconds` for a reading.
    """

    def __init__(
        self, root: Path = Path("/"), probe: Sequence[str] = _PROBE_COMMAND, seconds: float = 20
    ) -> None:
        self.root = root
        self._probe = probe
        self._seconds = seconds
        self._lock = threading.RLock()
        self._last_reading = NvmlReading(failure="busy")
        self._runner = ProbeRunner()

    def read(self, root: Path) -> NvmlReading:
        """Return a new reading, or the last one while another thread is changing a GPU."""
        if root != self.root:
            return NvmlReading(failure="not asked about a tree that --root gives")
        if self._lock.acquire(timeout=_TURN_SECONDS):
            try:
                self._last_reading = _merge_readings(self._ask(), self._last_reading)
            finally:
                self._lock.release()
        return self._last_reading

    def read_gpu(self, root: Path, address: str) -> NvmlGpu:
        """Return a GPU as it is now, never from an earlier reading. Raise `NotYet` if it cannot be read."""
        with self.exclusive_access():
            reading = self.read(root)
        if problem := reading.find_problem(address):
            raise NotYet(f"NVML: {problem}")
        return reading.gpus[address]

    def recall_gpu(self, root: Path, address: str) -> NvmlGpu | None:
        """Return a GPU as it was last read, without asking NVML."""
        return self._last_reading.gpus.get(address) if root == self.root else None

    def change(self, hands: Hands, verb: str, address: str, *numbers: int) -> None:
        """Have the probe change a GPU. The caller must read back the result, since the driver may decline."""
        if hands.root != self.root:
            raise DeviceFault("NVML changes only the machine that it runs on")
        with self.exclusive_access():
            hands.run([*self._probe, verb, address, *map(str, numbers)], seconds=_CHANGE_SECONDS)

    @contextmanager
    def exclusive_access(self) -> Iterator[None]:
        """Keep other threads from using NVML, and so from opening any GPU, until the block ends."""
        if not self._lock.acquire(timeout=_CHANGE_SECONDS):
            raise NotYet("another NVIDIA GPU is being changed")
        try:
            yield
        finally:
            self._lock.release()

    def _ask(self) -> NvmlReading:
        addresses = sysfs.list_names(self.root / "proc/driver/nvidia/gpus")
        try:
            return self._runner.read([*self._probe, "read", *addresses], self._seconds, NvmlReading)
        except ProbeFailure as failure:
            return NvmlReading(failure=str(failure))


def _merge_readings(reading: NvmlReading, previous: NvmlReading) -> NvmlReading:
    """Add to a reading what only the previous one had: GPUs, each with a problem, and dropped links."""
    missing_gpus = {address: gpu for address, gpu in previous.gpus.items() if address not in reading.gpus}
    gpus = {
        address: _with_dropped_links(gpu, previous.gpus.get(address, gpu))
        for address, gpu in reading.gpus.items()
    }
    return NvmlReading(
        gpus=missing_gpus | gpus,
        problems=dict.fromkeys(missing_gpus, "not listed") | reading.problems,
        failure=reading.failure,
        outages=reading.outages,
    )


def _with_dropped_links(gpu: NvmlGpu, earlier: NvmlGpu) -> NvmlGpu:
    earlier_links = earlier.dropped_links | (earlier.links or {})
    dropped_links = {
        link: far_end for link, far_end in earlier_links.items() if link not in (gpu.links or {})
    }
    return replace(gpu, dropped_links=dropped_links)


library = Nvml()

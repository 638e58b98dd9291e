"""The changes that the host needs before a container can start, beyond those to the units themselves."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

from slotwise.agent.containers import interfaces
from slotwise.agent.kinds.interface import Kind
from slotwise.attach.cdi import lacks_rdma_cm
from slotwise.hardware.actuator import Hands
from slotwise.hardware.nvidia.device_nodes import create_compute_nodes
from slotwise.model.errors import SlotwiseError
from slotwise.model.handles import NVIDIA_CONTROL_NODE, Handle
from slotwise.model.orders import Unit


class ContainerSetUp(Kind):
    """Serves the prepared units that containers hold. It is a kind so that it runs with the kinds' set-up."""

    def __init__(self, root: Path, units: Sequence[tuple[Unit, Handle]]) -> None:
        super().__init__({}, root)
        self._units = units

    def set_up(self, hands: Hands) -> None:
        """Make every change that is due. An error waits until the last of them."""
        errors = []
        for change in self._list_changes(hands):
            try:
                change()
            except SlotwiseError as error:
                errors.append(error)
        if errors:
            raise errors[0]

    def _list_changes(self, hands: Hands) -> Iterator[Callable[[], None]]:
        nodes = [node for _, handle in self._units for node in handle.device_nodes]
        # A declared device's nodes are its operator's, so only those of a discovered GPU are made.
        if any(
            handle.kind in ("pci", "mig") and NVIDIA_CONTROL_NODE in handle.device_nodes
            for _, handle in self._units
        ):
            yield partial(create_compute_nodes, hands, nodes)
        if any(lacks_rdma_cm(handle) for _, handle in self._units):
            yield partial(hands.run, ["modprobe", "rdma_ucm"])
        for unit, handle in self._units:
            if handle.interfaces:
                yield partial(interfaces.restore_names, hands, unit)

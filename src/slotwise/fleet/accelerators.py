"""Accelerator requests, and the ways in which they are looked up."""

from collections.abc import Iterator, Mapping

from slotwise.model.accelerators import AcceleratorRequest


class AcceleratorRequests(Mapping[str, AcceleratorRequest]):
    """By uuid."""

    def __init__(self) -> None:
        self._all: dict[str, AcceleratorRequest] = {}
        self._instances: dict[str, frozenset[str]] = {}
        self.busy: dict[str, AcceleratorRequest] = {}  # those that wait for an agent, or to tell Nova

    def __getitem__(self, uuid: str) -> AcceleratorRequest:
        return self._all[uuid]

    def __iter__(self) -> Iterator[str]:
        return iter(self._all)

    def __len__(self) -> int:
        return len(self._all)

    def copy(self) -> "AcceleratorRequests":
        other = AcceleratorRequests()
        vars(other).update((name, part.copy()) for name, part in vars(self).items())
        return other

    def of_instance(self, instance: str) -> list[AcceleratorRequest]:
        return [self._all[uuid] for uuid in self._instances.get(instance, ())]

    def apply(self, changes: Mapping[str, AcceleratorRequest | None]) -> None:
        for uuid, new in changes.items():
            if old := self._all.pop(uuid, None):
                self._unlist(old)
            if new:
                self._list(new)

    def _list(self, own: AcceleratorRequest) -> None:
        self._all[own.uuid] = own
        if own.target:
            others = self._instances.get(own.target.instance, frozenset())
            self._instances[own.target.instance] = others | {own.uuid}
        if own.state == "BindStarted" or own.notice:
            self.busy[own.uuid] = own

    def _unlist(self, own: AcceleratorRequest) -> None:
        self.busy.pop(own.uuid, None)
        if own.target and (others := self._instances.pop(own.target.instance) - {own.uuid}):
            self._instances[own.target.instance] = others

"""Devices that nothing can discover, so the config declares them."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from slotwise.agent.config import Declared
from slotwise.agent.kinds.interface import Kind
from slotwise.hardware.hands import Hands
from slotwise.hardware.lifelines import Lifelines, read_lifelines
from slotwise.hardware.users import user_of
from slotwise.model.errors import DeviceFault, NotYet
from slotwise.model.hosts import Device, Offer
from slotwise.model.orders import Unit


class DeclaredDevices(Kind):
    """One is missing while any of its device nodes is."""

    def __init__(self, root: Path, declared: Sequence[Declared], lifelines: Lifelines) -> None:
        super().__init__({}, root)
        self._declared, self._lifelines = {own.id: own for own in declared}, lifelines

    def discover(self) -> Iterator[Device]:
        for own in self._declared.values():
            if all((self.root / node[1:]).exists() for node in own.handle.device_nodes):
                offer = Offer(
                    own.resource_class,
                    count=own.count,
                    handles=dict.fromkeys(range(own.count or 1), own.handle),
                    barred=self._lifeline(own, self._lifelines),
                )
                yield Device(own.id, (offer,), own.numa, own.traits, own.attributes)

    def prepare(self, unit: Unit, hands: Hands) -> None:
        own = self._declared[unit.device]
        own.care.run_prepare(unit, hands, _location(own), lambda: self._require_idle(own, unit))

    def clean(self, unit: Unit, hands: Hands) -> None:
        if (own := self._declared.get(unit.device)) is None:
            raise DeviceFault("the config no longer declares it, so nothing says how to clean it")
        self._require_idle(own, unit)
        own.care.run_clean(unit, hands, _location(own))

    def _require_idle(self, own: Declared, unit: Unit) -> None:
        # Units of a counted device share its nodes, so a user of those may be another tenant.
        nodes = own.handle.device_nodes if unit.whole else ()
        if use := self._lifeline(own, read_lifelines(self.root)) or user_of(self.root, nodes):
            raise NotYet(use)

    def _lifeline(self, own: Declared, lifelines: Lifelines) -> str | None:
        """By the kernel's own names, since people declare links such as /dev/disk/by-id/…"""
        names = (f"/dev/{(self.root / node[1:]).resolve().name}" for node in own.handle.device_nodes)
        return next(filter(None, map(lifelines.get, names)), None)


def _location(own: Declared) -> str:
    return own.handle.location or own.handle.device_nodes[0]

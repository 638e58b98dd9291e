"""The threads that take steps. Each device, or IOMMU group, has a lane, so none waits for another."""

import hashlib
import threading
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import structlog
from msgspec.structs import replace

from slotwise.agent.journal import Entry, Journal
from slotwise.agent.kinds.interface import Kind
from slotwise.agent.plan import Step, outcome
from slotwise.agent.steps import set_up, take
from slotwise.hardware.hands import Hands, exclusive_hands
from slotwise.model.errors import NotYet
from slotwise.model.orders import Order, Outcome, UnitKey

_RETRY_FAILED_SECONDS = 30
_SET_UP = "set-up"

_log = structlog.get_logger()


class Taken(NamedTuple):
    outcome: Outcome
    at: float

    def answers(self, order: Order) -> bool:
        return (self.outcome.goal, self.outcome.attempt) == (order.goal, order.attempt)


class Crew:
    """Only `collect` shows what has been done, so a look that follows it sees the effects too."""

    def __init__(self, root: Path, journal: Journal, wake: Callable[[], object]) -> None:
        self._root, self._journal, self._wake = root, journal, wake
        self._lanes: dict[str, _Lane] = {}
        self.taken: dict[UnitKey, Taken] = {}
        self.troubles: list[str] = []

    def collect(self) -> None:
        for name, lane in [item for item in self._lanes.items() if item[1].over]:
            del self._lanes[name]
            self.taken |= {own.key: Taken(own, time.monotonic()) for own in lane.outcomes}
            self.troubles = lane.troubles if name == _SET_UP else self.troubles
        entries = self._journal.entries.now
        self.taken = {key: own for key, own in self.taken.items() if key in entries}
        marked = {
            k: _marked(entries[k], own.outcome)
            for k, own in self.taken.items()
            if own.answers(entries[k].order)
        }
        self._journal.entries.change(marked)

    def start(self, steps: Iterable[Step], kinds: Mapping[str, Kind], offered: Iterable[str]) -> None:
        lanes: dict[str, list[Step]] = {}
        for step in filter(self._is_due, steps):
            group = step.entry.attributes.get("iommu_group")
            lanes.setdefault(
                f"group {group}" if group else f"device {step.entry.order.unit.device}", []
            ).append(step)
        # A device's group may change, and its lane with it.
        busy = {device for lane in self._lanes.values() for device in lane.devices}
        for name, own in lanes.items():
            devices = {step.entry.order.unit.device for step in own}
            if not busy & devices:
                self._run(name, devices, partial(self._take_all, own, kinds, frozenset(offered)))
        self._run(_SET_UP, set(), partial(_set_up, kinds))

    def _is_due(self, step: Step) -> bool:
        last = self.taken.get(step.entry.order.unit.key)
        if last is None or not last.answers(step.entry.order) or last.outcome.result != "failed":
            return True
        return step.action == "prepare" and time.monotonic() - last.at > _RETRY_FAILED_SECONDS

    def _run(self, name: str, devices: set[str], work: Callable[["_Lane", Hands | NotYet], None]) -> None:
        if name in self._lanes:
            return
        lane = self._lanes[name] = _Lane(devices)
        lock = self._journal.folder / f"{hashlib.sha256(name.encode()).hexdigest()[:16]}.lock"
        before = {key: own.outcome for key, own in self.taken.items()}

        def announce(change: str) -> None:
            lane.has_changed = True
            _log.info(change)

        def run() -> None:
            try:
                with exclusive_hands(self._root, self._journal.notes, lock, announce) as hands:
                    work(lane, hands)
            except (NotYet, OSError) as error:
                work(lane, NotYet(str(error)))
            finally:
                lane.over = True
            news = any(before.get(own.key) != own for own in lane.outcomes)
            # Work that keeps failing in the same way waits for the next look.
            if news or (
                lane.has_changed and not lane.troubles and all(o.result == "done" for o in lane.outcomes)
            ):
                self._wake()

        threading.Thread(target=run, name=name, daemon=True).start()

    def _take_all(
        self,
        steps: Sequence[Step],
        kinds: Mapping[str, Kind],
        offered: frozenset[str],
        lane: "_Lane",
        hands: Hands | NotYet,
    ) -> None:
        if isinstance(hands, NotYet):
            orders = (step.entry.order for step in steps)
            unanswered = (o for o in orders if not ((last := self.taken.get(o.unit.key)) and last.answers(o)))
            lane.outcomes += (outcome(order, "waiting", hands.detail) for order in unanswered)
            return
        lane.outcomes += take(steps, kinds, offered, self._journal.entries.now, hands)


class _Lane:
    def __init__(self, devices: set[str]) -> None:
        self.devices, self.over, self.has_changed = devices, False, False
        self.outcomes: list[Outcome] = []
        self.troubles: list[str] = []


def _set_up(kinds: Mapping[str, Kind], lane: _Lane, hands: Hands | NotYet) -> None:
    if isinstance(hands, Hands):
        lane.troubles += set_up(kinds, hands)


def _marked(entry: Entry, said: Outcome) -> Entry:
    if said.goal != "prepare":
        return replace(entry, finished=said.result == "done")
    return replace(entry, delivered=entry.delivered or said.result == "done", held_back=said.result != "done")

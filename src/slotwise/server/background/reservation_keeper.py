"""Checks reservations whenever their hosts change, and places again those that have lost their room."""

import asyncio
import time
from datetime import datetime
from functools import partial
from operator import is_
from typing import NamedTuple

import structlog

from slotwise.ledger.reservations.repairs import Repair, carry_out, is_past_handover, plan_repair
from slotwise.model.errors import Unavailable
from slotwise.model.records.reservations import Reservation
from slotwise.server.operations import now
from slotwise.server.write_path import Ledger
from slotwise.state.fleet import Fleet
from slotwise.state.host import HostState

_REST_SECONDS, _REST_FACTOR = 0.2, 3
_RETRY_SECONDS = 5  # A reservation that is at risk looks for other room at most this often.

_log = structlog.get_logger()


class _Checked(NamedTuple):
    """All that a check of a reservation depends on."""

    reservation: Reservation
    is_past_handover: bool
    hosts: tuple[HostState | None, ...]

    @classmethod
    def of(cls, fleet: Fleet, reservation: Reservation, at: datetime) -> "_Checked":
        return cls(
            reservation,
            is_past_handover(reservation, at),
            tuple(map(fleet.hosts.get, reservation.room.hosts)),
        )

    def is_same_as(self, other: "_Checked | None") -> bool:
        """Compare by identity, since comparing hosts' states in depth would take as long as a check."""
        return other is not None and all(map(is_, (*self[:2], *self.hosts), (*other[:2], *other.hosts)))


class ReservationKeeper:
    """Every server runs one, and the write lock lets one of them carry out each repair."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._checked: dict[str, _Checked] = {}
        self._checked_revision = self._retried_revision = -1
        self._next_retry_at = 0.0

    async def run(self) -> None:
        while True:
            began = time.monotonic()
            try:
                await self.check()
            except Unavailable:
                pass  # The write loop has logged it, or the server is busy. The next check tries again.
            except Exception:
                _log.exception("the reservations could not be checked")
            await asyncio.sleep(_REST_SECONDS + _REST_FACTOR * (time.monotonic() - began))

    async def check(self) -> None:
        """Check each reservation that has changed or whose hosts have. Retry those at risk, if it is time."""
        fleet, revision, checked_at = self._ledger.fleet, self._ledger.version.revision, now()
        may_retry = False
        if time.monotonic() >= self._next_retry_at:
            may_retry, self._retried_revision = revision != self._retried_revision, revision
            self._next_retry_at = time.monotonic() + _RETRY_SECONDS
        elif revision == self._checked_revision:
            return
        self._checked = {uuid: seen for uuid, seen in self._checked.items() if uuid in fleet.reservations}
        due = [
            uuid
            for uuid, reservation in fleet.reservations.items()
            if (reservation.risk and may_retry)
            or not _Checked.of(fleet, reservation, checked_at).is_same_as(self._checked.get(uuid))
        ]
        due.sort(key=lambda uuid: fleet.reservations[uuid].starts_at, reverse=True)
        while due:
            await self._check_until_a_repair(due, checked_at)
        self._checked_revision = revision

    async def _check_until_a_repair(self, due: list[str], checked_at: datetime) -> None:
        """Take reservations from the end of `due`, until one needs a repair that the others must then see."""
        snapshot = self._ledger.fleet.planning_snapshot()

        def find_repair() -> Repair | None:
            while due:
                if reservation := snapshot.reservations.get(due.pop()):
                    if repair := plan_repair(snapshot, reservation, checked_at):
                        return repair
                    self._checked[reservation.uuid] = _Checked.of(snapshot, reservation, checked_at)
            return None

        if repair := await self._ledger.run_in_worker(find_repair):
            await self._ledger.change(partial(carry_out, repair=repair))

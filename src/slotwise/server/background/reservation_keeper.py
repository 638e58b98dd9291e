"""Checks reservations whenever their hosts change, and places again those that have lost their room."""

import asyncio
import time
from functools import partial
from operator import is_

import structlog

from slotwise.ledger.reservations.repairs import Repair, carry_out, plan_repair
from slotwise.model.errors import Unavailable
from slotwise.model.records.reservations import Reservation
from slotwise.server.write_path import Ledger
from slotwise.state.fleet import Fleet
from slotwise.state.host import HostState

_REST_SECONDS, _REST_FACTOR = 0.2, 3
_RETRY_SECONDS = 5  # A reservation that is at risk looks for other room at most this often.

_log = structlog.get_logger()

_Checked = tuple[Reservation, tuple[HostState | None, ...]]


class ReservationKeeper:
    """Every server runs one, and the write lock lets one of them carry out each repair."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._checked: dict[str, _Checked] = {}
        self._retried_at, self._retried_revision, self._checked_revision = float("-inf"), -1, -1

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
        fleet, revision = self._ledger.fleet, self._ledger.version.revision
        may_retry = (
            revision != self._retried_revision and time.monotonic() >= self._retried_at + _RETRY_SECONDS
        )
        if revision == self._checked_revision and not may_retry:
            return
        self._checked = {uuid: seen for uuid, seen in self._checked.items() if uuid in fleet.reservations}
        due = [
            uuid
            for uuid, reservation in fleet.reservations.items()
            if (reservation.risk and may_retry) or not self._is_as_checked(fleet, reservation)
        ]
        if may_retry:
            self._retried_at, self._retried_revision = time.monotonic(), revision
        due.sort(key=lambda uuid: fleet.reservations[uuid].starts_at, reverse=True)
        while due:
            await self._check_until_a_repair(due)
        self._checked_revision = revision

    async def _check_until_a_repair(self, due: list[str]) -> None:
        """Take reservations from the end of `due`, until one needs a repair that the others must then see."""
        snapshot = self._ledger.fleet.planning_snapshot()

        def find_repair() -> Repair | None:
            while due:
                if reservation := snapshot.reservations.get(due.pop()):
                    if repair := plan_repair(snapshot, reservation):
                        return repair
                    self._checked[reservation.uuid] = _with_hosts(snapshot, reservation)
            return None

        if repair := await self._ledger.run_in_worker(find_repair):
            await self._ledger.change(partial(carry_out, repair=repair))

    def _is_as_checked(self, fleet: Fleet, reservation: Reservation) -> bool:
        seen, hosts = self._checked.get(reservation.uuid, (None, ()))
        return seen is reservation and all(map(is_, hosts, _with_hosts(fleet, reservation)[1]))


def _with_hosts(fleet: Fleet, reservation: Reservation) -> _Checked:
    return reservation, tuple(map(fleet.hosts.get, reservation.room.hosts))

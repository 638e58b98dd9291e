"""The operations on reservations and maintenance windows that every API calls."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from uuid import uuid4

from msgspec.structs import replace

from slotwise.ledger import windows
from slotwise.ledger.reservations import commands
from slotwise.ledger.reservations.commands import AskedReservation, StalePlan
from slotwise.ledger.reservations.draws import find_reservation
from slotwise.ledger.reservations.placing import RoomPlan, plan_new
from slotwise.model.errors import Refused
from slotwise.model.receipts import Receipt
from slotwise.model.records.registry import Change
from slotwise.model.requests import Request
from slotwise.model.reservations import NewReservation, NewWindows, ReservationStatus, WindowStatus
from slotwise.server.operations import now
from slotwise.server.write_path import Ledger
from slotwise.state.fleet import Fleet
from slotwise.views.reservations import reservation_view, window_view

_SEARCHES = 5

Reserved = tuple[ReservationStatus, bool]


async def reserve(
    ledger: Ledger,
    project: str,
    name: str,
    body: NewReservation,
    authorize: Callable[[Fleet, Request], Request],
    *,
    by_member: bool,
) -> Reserved:
    """Make a reservation. Return it, and whether it is new. `authorize` may complete or refuse its request.

    Room is sought outside the write lock, and sought again if another change has taken it meanwhile.
    """
    uuid, asked_at = str(uuid4()), now()

    def asked(fleet: Fleet) -> AskedReservation:
        completed = replace(body, request=authorize(fleet, body.request))
        return AskedReservation(project, name, completed, uuid, asked_at, by_member)

    def reply(fleet: Fleet, _: Receipt | None = None, *, is_new: bool = False) -> Reserved:
        return reservation_view(fleet, find_reservation(fleet, project, name), now()), is_new

    def command(outcome: RoomPlan | Refused | None, fleet: Fleet) -> tuple[Change, Callable[[], Reserved]]:
        change = commands.reserve(fleet, asked(fleet), outcome)
        return change, partial(reply, fleet, is_new=bool(change))

    # The first write has no plan. It answers a repeat, and refuses what needs no search.
    outcome: RoomPlan | Refused | None = None
    for _ in range(_SEARCHES):
        with suppress(StalePlan):
            return await ledger.write(partial(command, outcome), reply)
        snapshot = ledger.fleet.planning_snapshot()
        if reservation := commands.admit(ledger.fleet, asked(ledger.fleet)):
            outcome = await ledger.run_in_worker(partial(plan_new, snapshot, reservation))

    def last_attempt(fleet: Fleet) -> tuple[Change, Callable[[], Reserved]]:
        # Other changes keep taking what it finds. Making them wait beats starving it.
        with suppress(StalePlan):
            return command(outcome, fleet)
        reservation = commands.admit(fleet, asked(fleet))
        return command(plan_new(fleet, reservation) if reservation else None, fleet)

    return await ledger.write(last_attempt, reply)


async def add_windows(ledger: Ledger, asked: NewWindows, default_reason: str) -> list[WindowStatus]:
    """Close hosts or devices for a span of time, and return each window with what would still be there."""
    asked_at = now()

    def command(fleet: Fleet) -> tuple[Change, Callable[[], list[WindowStatus]]]:
        added = windows.asked_windows(fleet, asked, default_reason, asked_at)
        return windows.add_windows(fleet, added), lambda: [window_view(fleet, window) for window in added]

    def answer_repeat(fleet: Fleet, _: Receipt) -> list[WindowStatus]:
        """A relative time would now name other windows, so this gives all that the hosts have."""
        found = (window for window in fleet.windows.values() if window.host in asked.hosts)
        return [window_view(fleet, window) for window in found if window.device == asked.device]

    return await ledger.write(command, answer_repeat)

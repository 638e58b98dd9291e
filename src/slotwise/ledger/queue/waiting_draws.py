"""Works out which of the claims that wait for a reservation's start will be granted then."""

from slotwise.ledger.problems import index_of_room
from slotwise.ledger.rooms import host_for_room
from slotwise.model.errors import Undecided
from slotwise.model.reasons import Reason
from slotwise.model.records.reservations import Reservation
from slotwise.model.requests import Request
from slotwise.scheduler import decisions
from slotwise.scheduler.demand_building import GangRequest
from slotwise.scheduler.placements import occupy
from slotwise.scheduler.quota_headroom import NO_LIMIT
from slotwise.solver.budget import Budget
from slotwise.state.index.host_index import HostIndex

_STEPS = 2_000_000


class DrawsInTurn:
    """Places the waiting claims in a reservation's room one after another, as the queue will at its start."""

    def __init__(self, index: HostIndex, reservation: Reservation) -> None:
        self._reservation = reservation
        self._whole_room = index_of_room(
            index, reservation, lambda host: host_for_room(host, reservation.uuid, reservation.room)
        )
        self._room_left = self._whole_room.copy()

    def reason_for_next(self, request: Request) -> Reason:
        gangs = [GangRequest(request, project=self._reservation.project)]
        try:
            if grants := decisions.try_to_place(self._room_left, gangs, NO_LIMIT, _STEPS):
                occupy(self._room_left, grants[0].placements, Budget.unlimited())
                return Reason("awaits_reservation")
            if self._reservation.risk or decisions.try_to_place(self._whole_room, gangs, NO_LIMIT, _STEPS):
                return Reason("reservation_in_use")
        except Undecided:
            return Reason("undecided")
        return Reason("exceeds_reservation")

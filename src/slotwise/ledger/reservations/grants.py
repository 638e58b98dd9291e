"""Places the gangs of claims that draw on a reservation."""

from slotwise.ledger.problems import SchedulingProblem, index_for
from slotwise.model.errors import NoFit, Undecided
from slotwise.model.records.reservations import Reservation, units_by_host
from slotwise.model.requests import variants_of
from slotwise.scheduler import decisions
from slotwise.scheduler.decisions import Grant
from slotwise.scheduler.placements import ReplicaPlacement
from slotwise.state.exclusions import first_unavailable
from slotwise.state.index.host_index import HostIndex


def grants_within(
    index: HostIndex, problem: SchedulingProblem, reservation: Reservation, steps: int
) -> list[Grant]:
    """Place gangs within a reservation. One that asks for all of it needs no search to succeed."""
    room_index, room = index_for(index, problem), reservation.room
    try:
        grants = decisions.place(room_index, problem.gangs, problem.headroom, steps)
    except NoFit as refusal:
        refusal.detail = (
            f"Reservation {reservation.name!r} does not have that free. Within it: {refusal.detail}"
        )
        raise
    except Undecided:
        if not (_asks_for_all_of(problem, reservation) and _has_all_of(room_index, reservation)):
            raise
        grants = [
            Grant([ReplicaPlacement(each.host, each.allocations) for each in room.replicas], room.relaxed)
        ]
    # The span is the least within the room, and so the least in the fleet only if it has all of the room.
    least_span = room.least_span if _asks_for_all_of(problem, reservation) else None
    return [grant._replace(is_least_span=least_span) for grant in grants]


def _asks_for_all_of(problem: SchedulingProblem, reservation: Reservation) -> bool:
    asked = [
        (variants_of(gang.request), gang.request.replicas, gang.existing_hosts) for gang in problem.gangs
    ]
    return asked == [(variants_of(reservation.request), reservation.request.replicas, ())]


def _has_all_of(room_index: HostIndex, reservation: Reservation) -> bool:
    return all(
        (host := room_index.get(name)) and not first_unavailable(host, units)
        for name, units in units_by_host(reservation.room.replicas).items()
    )

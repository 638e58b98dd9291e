"""For wishes that do not fit: what is short, and by how much."""

from collections.abc import Sequence

from msgspec.structs import replace

from slotwise.fleet.index import HostIndex
from slotwise.model.answers import Shortfall
from slotwise.model.errors import NoFit, OverQuota, Refused
from slotwise.scheduler.explanations import refusal
from slotwise.scheduler.joint import Rooms
from slotwise.scheduler.lineups import Lineup
from slotwise.scheduler.together import least, seat
from slotwise.scheduler.wishes import Wish, demands_of, preferences
from slotwise.scheduler.wording import amount_of, counted, listed
from slotwise.solver.budget import Budget, OutOfBudget

_STEPS = 1_500_000  # the answer is already known; this only bounds the words


def why_not(index: HostIndex, wishes: Sequence[Wish], rooms: Rooms, steps: int, *, hasty: bool) -> Refused:
    """If it is `hasty`, it raises `OutOfBudget` and gives no vague answer."""
    budget, demands = Budget(min(steps, _STEPS)), demands_of(index, wishes, preferences(wishes))
    needed = least(demands)
    over = [
        f"{amount_of(room, *sort)}, and this takes {needed[sort]}"
        for sort, room in rooms.items()
        if needed[sort] > room
    ]
    first = demands[0]
    is_plain = len(demands) == len(first.variants) == 1 and first.hosts == -1
    try:
        by_quota = bool(over or (rooms and seat(index, demands, {}, budget)))
    except OutOfBudget:
        if hasty:
            raise
        by_quota = True
    if is_plain and not by_quota and first.replicas == 1:
        plain = refusal(index, first.variants[0], steps)
        return NoFit(
            plain.detail, explanation=plain.explanation, shortfalls=(_shortfall(0, wishes[0], 0, True),)
        )
    found = _shortfalls(index, wishes, rooms, budget, steps)
    if hasty and not all(own.exact for own in found):
        raise OutOfBudget
    if by_quota:
        words = f"leaves {'; and '.join(over)}" if over else "leaves too little of what is free"
        return OverQuota(f"The project's quota {words}. `slotwise quotas` shows it.", shortfalls=found)
    numbered = len(wishes) > 1
    detail = " ".join(
        f"Request {own.request} is {own.detail}." if numbered else f"It is {own.detail}." for own in found
    )
    last = demands[found[0].request]
    if (
        last.hosts == -1
        and found[0].exact
        and (is_plain or (found[0].request == 0 and found[0].short == last.replicas))
    ):
        plain = refusal(index, replace(last.variants[-1], replicas=last.replicas), steps)
        return NoFit(f"{plain.detail} {detail}", explanation=plain.explanation, shortfalls=found)
    return NoFit(detail, shortfalls=found)


def _shortfalls(
    index: HostIndex, wishes: Sequence[Wish], rooms: Rooms, budget: Budget, steps: int
) -> tuple[Shortfall, ...]:
    """Each gets as many replicas as fit beside those of the ones before it."""
    lineup = Lineup(index, rooms, steps)
    served = ((number, wish, lineup.serve(wish, budget)) for number, wish in enumerate(wishes))
    return tuple(
        _shortfall(n, wish, room.fits, room.exact)
        for n, wish, room in served
        if room.fits < wish.request.replicas
    )


def _shortfall(number: int, wish: Wish, count: int, exact: bool) -> Shortfall:
    short = wish.request.replicas - count
    each = listed(
        [amount_of(need.count, need.resource_class, need.type) for need in wish.request.needs.values()]
    )
    detail = f"{'' if exact else 'up to '}{counted(short, 'replica')} short, at {each} each"
    return Shortfall(number, short, exact, detail)

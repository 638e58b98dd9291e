"""What could be done about a refusal, or to empty a host. Each runs on an outlook, and changes nothing."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import chain, combinations, islice

from msgspec.structs import replace

from slotwise.commands.moves import avoided, wishes_to_move
from slotwise.commands.questions import Question, as_asked
from slotwise.fleet.fleet import Fleet
from slotwise.fleet.index import HostIndex
from slotwise.model import limits
from slotwise.model.errors import Refused, Undecided
from slotwise.model.ranges import ranges
from slotwise.model.records import Allocation, Consumer, usage_of
from slotwise.model.requests import Request, variants_of
from slotwise.model.sharing import Fix, Fixes, Move, Relocation, key_of
from slotwise.scheduler import decisions
from slotwise.scheduler.evictions import Evictions, Way
from slotwise.scheduler.lineups import fits
from slotwise.scheduler.together import Seat, by_host, occupy
from slotwise.scheduler.wishes import Wish, rules_of, without
from slotwise.scheduler.wording import counted, listed
from slotwise.solver.budget import Budget, OutOfBudget
from slotwise.solver.devices import Holding

_STEPS = 4_000_000  # for each kind of fix
_MOST_RULES = 3
_WAYS_TO_MOVE = 20
_NAMES_SHOWN = 5

_Moving = tuple[Consumer, list[int]]  # a claim, and the positions of some of its replicas


def fixes(outlook: Fleet, question: Question, project: str | None) -> Fixes:
    """Only claims of `project` are named, if there is one. The solver has confirmed each fix."""
    index, request = as_asked(outlook.hosts, question), question.wishes[0].request
    try:
        if fits(index, question.wishes, question.rooms, Budget(decisions.THOROUGH)):
            return Fixes(True, ())
    except OutOfBudget:
        return Fixes(None, tuple(_shrinking(index, request, question)))
    found: list[Fix] = []
    for kind in (_raising, _relaxing, _shrinking):
        with suppress(OutOfBudget):
            found += kind(index, request, question)
    with suppress(OutOfBudget):
        found += _clearing(outlook, index, request, question, project)
    return Fixes(False, tuple(found))


def drain(outlook: Fleet, host: str, provider: str | None) -> list[Relocation]:
    """Where the replicas on a cordoned host, or on one provider of it, could all go at once."""
    held = (
        own
        for own in outlook.hosts[host].holdings
        if not own.given_up and provider in (None, own.allocation.provider)
    )
    moving: list[_Moving] = []
    stuck = []
    for claim in (outlook.consumers[uuid] for uuid in dict.fromkeys(own.consumer for own in held)):
        there = [
            position
            for position, share in enumerate(claim.shares)
            if any(
                outlook.host_name(own.provider) == host and provider in (None, own.provider) for own in share
            )
        ]
        if there[-1] < len(claim.replicas):
            moving.append((claim, there))
        else:  # it is on its way here, and that move must end first
            stuck.append(_nowhere(claim, there))
    moving.sort(key=lambda own: -sum(len(each.slots) for each in own[0].allocations))  # the hardest first
    with suppress(Refused):
        return [own for own, _ in _relocations(outlook, outlook.hosts, moving, None)] + stuck
    found = []
    for claim, positions in moving:
        try:
            ((relocation, seats),) = _relocations(outlook, outlook.hosts, [(claim, positions)], None)
            occupy(outlook.hosts, seats, Budget(_STEPS))
            found.append(relocation)
        except Refused:
            stuck.append(_nowhere(claim, positions))
    return found + stuck


def _nowhere(claim: Consumer, positions: Sequence[int]) -> Relocation:
    return Relocation(claim.project, claim.name, tuple(claim.share_ids[own] for own in positions))


def _raising(index: HostIndex, request: Request, question: Question) -> Iterator[Fix]:
    if question.rooms and (seats := fits(index, question.wishes, {}, Budget(_STEPS))):
        taken = usage_of(own.share for own in seats[0])
        short = {sort: taken[sort] - room for sort, room in question.rooms.items() if taken[sort] > room}
        if short and fits(
            index,
            question.wishes,
            {s: n + short.get(s, 0) for s, n in question.rooms.items()},
            Budget(_STEPS),
        ):
            words = listed([f"{key_of(sort)} by {units}" for sort, units in short.items()])
            had_no_choice = len(variants_of(request)) == 1 and not any(of_type for _, of_type in short)
            yield Fix(
                "quota",
                f"Raise the project's quota of {words}.",
                had_no_choice,
                more={key_of(sort): units for sort, units in short.items()},
            )


def _relaxing(index: HostIndex, request: Request, question: Question) -> Iterator[Fix]:
    rules, budget = rules_of(request), Budget(_STEPS)
    binding = [position for position, rule in enumerate(rules) if rule.strength != "preferred"]

    def would_fit(dropped: Sequence[int]) -> bool:
        return fits(index, [Wish(without(request, dropped))], question.rooms, budget) is not None

    def fix(dropped: Sequence[int], is_least: bool) -> Fix:
        words = listed([f"`{rules[own]}`" + " on hosts" * (own >= len(request.rules)) for own in dropped])
        return Fix(
            "relax",
            f"Drop {words}, or make it preferred.",
            is_least,
            rules=tuple(rules[own] for own in dropped),
        )

    if binding and would_fit(binding):
        for size in range(1, _MOST_RULES + 1):
            if found := [fix(own, True) for own in combinations(binding, size) if would_fit(own)]:
                yield from found
                return
        yield fix(binding, len(binding) == _MOST_RULES + 1)


def _shrinking(index: HostIndex, request: Request, question: Question) -> Iterator[Fix]:
    if (
        request.replicas > 1
        and 0 < (most := decisions.capacity(index, request, question.rooms, _STEPS)).fits < request.replicas
    ):
        yield Fix("shrink", f"Ask for {counted(most.fits, 'replica')}.", most.exact, replicas=most.fits)


def _clearing(
    outlook: Fleet, index: HostIndex, request: Request, question: Question, project: str | None
) -> Iterator[Fix]:
    def holdings_of(uuid: str) -> dict[str, list[Holding]] | None:
        if (claim := outlook.consumers.get(uuid)) is None:  # it is only planned
            return None
        return outlook.holdings([claim]) if project in (None, claim.project) else None

    ways = Evictions(index, request, question.rooms, holdings_of, Budget(2 * _STEPS)).ways()
    if (first := next(ways, None)) is None:
        return
    for way in chain([first], islice(ways, _WAYS_TO_MOVE)):
        if moves := _moved_away(outlook, index, question, way):
            yield Fix("move", f"Move {_named(moves)}.", way.is_fewest, claims=moves)
            break
    claims = tuple(
        Relocation(own.project, own.name) for own in map(outlook.consumers.__getitem__, first.claims)
    )
    yield Fix("release", f"Release {_named(claims)}.", first.is_fewest, claims=claims)


def _moved_away(
    outlook: Fleet, index: HostIndex, question: Question, way: Way
) -> tuple[Relocation, ...] | None:
    """Acts out each move as `slotwise move` would make it, and then asks again."""
    wanted, scratch, moves = by_host(way.seats), index.copy(), []
    for claim in map(outlook.consumers.__getitem__, way.claims):
        if claim.request is None or claim.moving or claim.deadline or claim.lapsed:
            return None
        moving = [
            (claim, [p for p, own in enumerate(claim.shares) if outlook.host_name(own[0].provider) in wanted])
        ]
        reserved = scratch.copy()
        occupy(reserved, way.seats, Budget(_STEPS))
        try:
            ((somewhere, _),) = _relocations(outlook, reserved, moving, None)
            move = Move(
                to=somewhere.to,
                avoid=_cells(outlook, [own for name in set(somewhere.to) for own in wanted.get(name, ())]),
            )
            asked = as_asked(scratch, Question((), avoided=avoided(scratch, move)))
            ((made, seats),) = _relocations(outlook, asked, moving, move.to)
        except Refused:
            return None
        occupy(scratch, seats, Budget(_STEPS))
        for own in (own for position in moving[0][1] for own in claim.shares[position]):
            scratch.put(scratch[outlook.host_name(own.provider)].minus([Holding(claim.uuid, own)]))
        moves.append(replace(made, avoid=move.avoid))
    return tuple(moves) if fits(scratch, question.wishes, question.rooms, Budget(_STEPS)) else None


def _cells(outlook: Fleet, wanted: Sequence[Allocation]) -> dict[str, tuple[int, ...]]:
    """By device. Where units have no position, it is the whole device that must be left alone."""
    found: dict[str, tuple[int, ...]] = {}
    for own in wanted:
        if own.footprint and (device := outlook.providers[own.provider].device):
            cells = own.footprint.cells if own.footprint.mode == "placed" else ()
            found[device] = tuple(sorted({*found.get(device, ()), *cells}))
    return found


def _relocations(
    outlook: Fleet, index: HostIndex, moving: Sequence[_Moving], to: Sequence[str] | None
) -> list[tuple[Relocation, list[Seat]]]:
    each = [
        wishes_to_move(outlook, claim, positions, to, gang) for gang, (claim, positions) in enumerate(moving)
    ]
    wishes = [wish for groups in each for wish, _ in groups]
    if len(wishes) > limits.REQUESTS_IN_A_PLAN:
        raise Undecided("They are too many to place together.")
    grants = iter(decisions.place(index, wishes, {}, _STEPS) if wishes else ())
    found = []
    for (claim, _), groups in zip(moving, each, strict=True):
        seats = [seat for _ in groups for seat in next(grants).seats]
        ids = tuple(claim.share_ids[position] for _, positions in groups for position in positions)
        found.append((Relocation(claim.project, claim.name, ids, tuple(own.host for own in seats)), seats))
    return found


def _named(claims: Sequence[Relocation]) -> str:
    def words(own: Relocation) -> Iterator[str]:
        yield f"{own.project}/{own.claim}"
        if own.to:
            flags = [f"--replica {number}" for number in own.replica_ids] + [
                f"--to {host}" for host in sorted(set(own.to))
            ]
            flags += (f"--avoid {device}={ranges(cells)}".rstrip("=") for device, cells in own.avoid.items())
            yield f"({' '.join(flags)})"

    more = [f"{len(claims) - _NAMES_SHOWN} more"] * (len(claims) > _NAMES_SHOWN)
    return listed([" ".join(words(own)) for own in claims[:_NAMES_SHOWN]] + more)

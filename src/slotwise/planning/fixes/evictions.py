"""Finds fixes that get other claims out of the way, by moving them or by releasing them."""

from collections.abc import Iterator, Sequence
from itertools import islice, tee

from msgspec.structs import replace

from slotwise.ledger import moves
from slotwise.ledger.problems import index_for
from slotwise.ledger.scheduling import make_solve
from slotwise.model.claim_changes import Move, Relocation
from slotwise.model.errors import BadInput, Refused
from slotwise.model.fixes import Fix
from slotwise.model.records.allocations import Allocation
from slotwise.model.records.consumers import Consumer
from slotwise.model.records.registry import Change, deleting
from slotwise.model.summaries import move_options
from slotwise.planning.drains import Evacuee, relocate_together
from slotwise.planning.fixes.dry_run import FIX_STEPS, PosedBatch, Rehearsal
from slotwise.scheduler.fit_checks import find_placement
from slotwise.scheduler.placements import allocations_by_host, occupy
from slotwise.scheduler.refusals.phrases import join_with_and
from slotwise.scheduler.victim_search import Eviction, VictimSearch
from slotwise.solver.budget import Budget
from slotwise.state.device import Holding
from slotwise.state.fleet import Fleet

_MAX_EVICTIONS_TRIED = 20
_MAX_REHEARSALS = 3  # This is for each kind of fix. It is small, since a rehearsal copies the fleet.


def eviction_fixes(posed: PosedBatch, only_project: str | None) -> Iterator[Fix]:
    """Yield the first fix by moving claims and the first by releasing them that hold up in a rehearsal.

    Before those comes the release of waiting claims, if they keep the units that are needed.
    """
    fleet, problem = posed.fleet, posed.problem
    yield from _release_keepers_fix(posed, only_project)

    def evictable_holdings(uuid: str) -> dict[str, list[Holding]] | None:
        claim = fleet.consumers[uuid]
        is_evictable = only_project in (None, claim.project) and not posed.mentions(claim.project, claim.name)
        return fleet.holdings_by_host([claim]) if is_evictable else None

    evictions = VictimSearch(
        posed.index, problem.gangs, problem.headroom, evictable_holdings, Budget(2 * FIX_STEPS)
    ).smallest_first()
    for_moves, for_releases = tee(islice(evictions, _MAX_EVICTIONS_TRIED))
    move_fixes = (
        _move_fix(posed, eviction) for eviction in for_moves if _is_worth_rehearsing_moves(fleet, eviction)
    )
    release_fixes = (_release_fix(posed, eviction) for eviction in for_releases)
    for candidates in (move_fixes, release_fixes):
        yield from islice(filter(None, islice(candidates, _MAX_REHEARSALS)), 1)


def _release_keepers_fix(posed: PosedBatch, only_project: str | None) -> Iterator[Fix]:
    """Yield a fix if the units are free, but are kept for waiting claims."""
    keepers = [posed.fleet.consumers[uuid] for uuid in posed.fleet.keeper_priorities]
    if not keepers or any(only_project not in (None, keeper.project) for keeper in keepers):
        return
    problem = posed.problem._replace(may_use_kept=True)
    if not find_placement(
        index_for(posed.fleet.hosts, problem), problem.gangs, problem.headroom, Budget(FIX_STEPS)
    ):
        return
    rehearsal = Rehearsal(posed)
    for keeper in keepers:
        if keeper.uuid in rehearsal.fleet.consumers:
            rehearsal.enact(Change(consumers=deleting([keeper.uuid])))
    if rehearsal.is_granted():
        releases = tuple(Relocation(keeper.project, keeper.name) for keeper in keepers)
        yield Fix(
            "release",
            f"Release {_name_claims(releases)}, for which the room is kept.",
            len(releases) == 1,
            claims=releases,
        )


def _release_fix(posed: PosedBatch, eviction: Eviction) -> Fix | None:
    rehearsal, claims = Rehearsal(posed), [posed.fleet.consumers[uuid] for uuid in eviction.victims]
    for uuid in eviction.victims:
        if uuid in rehearsal.fleet.consumers:  # The queue may have preempted it.
            rehearsal.enact(Change(consumers=deleting([uuid])))
    if not rehearsal.is_granted():
        return None
    releases = tuple(Relocation(claim.project, claim.name) for claim in claims)
    # Releasing the project's own claims frees quota too, which the search does not count on.
    is_least = eviction.is_fewest and (len(claims) == 1 or not posed.problem.headroom)
    return Fix(
        "release",
        f"Release {_name_claims(releases)}{_wait_for_cleaning_clause(posed.fleet, eviction)}.",
        is_least,
        claims=releases,
    )


def _is_worth_rehearsing_moves(fleet: Fleet, eviction: Eviction) -> bool:
    """Return whether all victims are movable and the first has somewhere to go. This is quick."""
    claims = [fleet.consumers[uuid] for uuid in eviction.victims]
    if any(moves.why_immovable(claim) for claim in claims):
        return False
    return _relocation_clear_of(fleet, claims[0], eviction) is not None


def _move_fix(posed: PosedBatch, eviction: Eviction) -> Fix | None:
    rehearsal, planned = Rehearsal(posed), []
    for uuid in eviction.victims:
        claim = rehearsal.fleet.consumers.get(uuid)
        relocation = claim and _relocation_clear_of(rehearsal.fleet, claim, eviction)
        if not (relocation and _rehearse_move(rehearsal, uuid, relocation)):
            return None
        planned.append(relocation)
    if not rehearsal.is_granted():
        return None
    detail = f"Move {_name_claims(planned)}{_wait_for_cleaning_clause(posed.fleet, eviction)}."
    return Fix("move", detail, eviction.is_fewest, claims=tuple(planned))


def _relocation_clear_of(fleet: Fleet, claim: Consumer, eviction: Eviction) -> Relocation | None:
    """Find where a victim's replicas on the eviction's hosts could go, clear of the gangs' new units."""
    cleared_by_host, index = allocations_by_host(eviction.placements), fleet.hosts.copy()
    occupy(index, eviction.placements, Budget.unlimited())
    positions = [
        position
        for position, share in enumerate(claim.shares)
        if fleet.host_name(share[0].provider) in cleared_by_host
    ]
    try:
        ((relocation, _),) = relocate_together(fleet, index, [Evacuee(claim, positions)])
    except Refused:
        return None
    to_avoid = [unit for host_name in set(relocation.to) for unit in cleared_by_host.get(host_name, ())]
    return replace(relocation, avoid=_cells_by_device(fleet, to_avoid))


def _rehearse_move(rehearsal: Rehearsal, uuid: str, relocation: Relocation) -> bool:
    """Start and confirm a move on the copy of the fleet, and return whether that worked."""
    fleet = rehearsal.fleet
    move = Move(tuple(sorted(relocation.replica_ids)), tuple(sorted(set(relocation.to))), relocation.avoid)
    try:
        rehearsal.enact(moves.start(fleet, fleet.consumers[uuid], move, make_solve(FIX_STEPS)))
        rehearsal.enact(moves.finish(fleet.consumers[uuid], confirm=True))
    except (Refused, BadInput):
        return False
    return True


def _cells_by_device(fleet: Fleet, units: Sequence[Allocation]) -> dict[str, tuple[int, ...]]:
    """Return the cells of these units. Where units have no position, no cells stand for the whole device."""
    cells_by_device: dict[str, tuple[int, ...]] = {}
    for unit in units:
        if unit.footprint and (device := fleet.providers[unit.provider].device):
            cells = unit.footprint.cells if unit.footprint.mode == "placed" else ()
            cells_by_device[device] = tuple(sorted({*cells_by_device.get(device, ()), *cells}))
    return cells_by_device


def _wait_for_cleaning_clause(fleet: Fleet, eviction: Eviction) -> str:
    is_managed = any(
        fleet.hosts[placement.host].root_provider.management.managed for placement in eviction.placements
    )
    return ", and wait until the devices are cleaned" if is_managed else ""


def _name_claims(relocations: Sequence[Relocation]) -> str:
    """Name every claim, with its move's options, since a fix that is followed in part only does harm."""
    names = []
    for relocation in relocations:
        name, options = f"{relocation.project}/{relocation.claim}", " ".join(move_options(relocation))
        names.append(f"{name} ({options})" if options else name)
    return join_with_and(names)

"""Makes edits of claims: it places the replicas that they add, and returns one change with them all."""

from collections.abc import Sequence
from datetime import datetime, timedelta

from msgspec.structs import replace

from slotwise.ledger.addresses import AddressPicker, has_addresses
from slotwise.ledger.claim_problems import ClaimEdit, scheduling_problem_for
from slotwise.ledger.derived_changes import next_generations
from slotwise.ledger.ends import lifetime_at_grant
from slotwise.ledger.reservations.draws import (
    require_started,
)
from slotwise.ledger.scheduling import Solve
from slotwise.model.errors import OverQuota
from slotwise.model.records.consumers import Consumer
from slotwise.model.records.registry import Change, deleting
from slotwise.scheduler.decisions import Grant
from slotwise.state.fleet import Fleet


def apply_edits(
    fleet: Fleet,
    project: str,
    edits: Sequence[ClaimEdit],
    released: Sequence[Consumer],
    now: datetime,
    solve: Solve,
) -> Change:
    """Place the replicas that the edits add, and return one change with every edit and release."""
    edits = give_addresses(fleet, project, edits, released)
    problem = scheduling_problem_for(fleet, project, edits, released, now)
    if problem.reservation:
        require_started(problem.reservation, now)
    try:
        grants = iter(solve(fleet, problem))
    except OverQuota as refusal:
        raise _with_booked_quota_named(fleet, project, refusal) from None
    consumers = deleting([claim.uuid for claim in released])
    generations: dict[str, int] = {}
    for edit in edits:
        grant = next(grants) if edit.added_replicas > 0 else Grant([], ())
        consumers[edit.claim.uuid] = _edited_claim(fleet, edit, grant, now)
        providers = [unit.provider for placement in grant.placements for unit in placement.allocations]
        generations |= next_generations(fleet, providers)
    return Change(consumers=consumers, generations=generations)


def give_addresses(
    fleet: Fleet, project: str, edits: Sequence[ClaimEdit], released: Sequence[Consumer] = ()
) -> Sequence[ClaimEdit]:
    """Return the edits with MACs or GUIDs for just the replicas that their claims will have."""
    if not any(has_addresses(edit.request) for edit in edits):
        return edits
    # Only a claim that holds no VF gives up its addresses at once.
    picker = AddressPicker(fleet, project, [claim for claim in released if not claim.shares])
    addressed = []
    for edit in edits:
        ids = replica_ids_after(edit.claim, edit.staying, edit.added_replicas) or range(edit.request.replicas)
        addressed.append(edit._replace(claim=picker.give(edit.claim, edit.request, ids)))
    return addressed


def replica_ids_after(claim: Consumer, staying: Sequence[int], added: int) -> tuple[int, ...]:
    """Return the ids of the replicas that stay and of those added, or none if they are just 0, 1, 2..."""
    if not claim.shares:
        return ()
    first_new_id = max(claim.share_ids, default=-1) + 1
    ids = (*(claim.share_ids[position] for position in staying), *range(first_new_id, first_new_id + added))
    return () if ids == tuple(range(len(ids))) else ids


def _edited_claim(fleet: Fleet, edit: ClaimEdit, grant: Grant, now: datetime) -> Consumer:
    """Return the claim with the replicas that stay, and then those that were granted."""
    claim, lease, was_waiting = edit.claim, edit.request.lease, edit.claim.state == "waiting"
    preparation, keepers = claim.preparation, fleet.keeper_priorities
    lifetime = lifetime_at_grant(fleet, claim, now) if was_waiting else claim.lifetime
    if grant.borrows_kept_units:
        lifetime = replace(lifetime, borrows_from=tuple(sorted(keepers)))
    if lease and not lifetime.expires_at:
        lifetime = replace(lifetime, expires_at=now + timedelta(seconds=lease))
    shares, suspect_ids, established = [], [], 0
    for position in edit.staying:
        shares.append(claim.shares[position])
        established += preparation.deadline is None or position < preparation.established
        if claim.share_ids[position] in claim.suspect_ids:
            suspect_ids.append(claim.share_ids[position])
    shares += [placement.allocations for placement in grant.placements]
    return replace(
        claim.after("placed") if was_waiting else claim,
        request=edit.request,
        relaxed=claim.relaxed + grant.relaxed_rules,
        shares=tuple(shares),
        ids=replica_ids_after(claim, edit.staying, len(grant.placements)),
        # Where the fewest domains are added, the whole claim may still be in more than it need be.
        least_span=None if claim.shares and grant.is_least_span else grant.is_least_span,
        suspect_ids=tuple(suspect_ids),
        generation=claim.generation + bool(claim.shares),
        reason=None if claim.state in ("waiting", "granted", "ready") else claim.reason,
        preparation=replace(preparation, established=established, placements=1),
        queue=replace(claim.queue, kept_units=(), room=None, chose_at=None, sought_victims_at=None),
        lifetime=lifetime,
    )


def _with_booked_quota_named(fleet: Fleet, project: str, refusal: OverQuota) -> OverQuota:
    """Say so if more counts against a quota than what its project holds."""
    has_booked_starts = any(claim.project == project for claim in fleet.booked_claims.values())
    if not (fleet.project_reservations.by_name(project) or has_booked_starts):
        return refusal
    return OverQuota(
        f"{refusal.detail} Its reservations and its waiting claims' starts count too, unless this ends "
        "before them: try a --duration.",
        explanation=refusal.explanation,
        shortfalls=refusal.shortfalls,
    )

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
from slotwise.model.records.registry import Change, by_uuid, deleting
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
        grants = solve(fleet, problem)
    except OverQuota as refusal:
        raise _with_booked_quota_named(fleet, project, refusal) from None
    growing_uuids = [edit.claim.uuid for edit in edits if edit.added_replicas > 0]
    grants_by_uuid = dict(zip(growing_uuids, grants, strict=True))
    edited_claims = (
        _edited_claim(fleet, edit, grants_by_uuid.get(edit.claim.uuid, Grant([], ())), now) for edit in edits
    )
    placements = (placement for grant in grants for placement in grant.placements)
    return Change(
        consumers=deleting(claim.uuid for claim in released) | by_uuid(edited_claims),
        generations=next_generations(
            fleet, (unit.provider for placement in placements for unit in placement.allocations)
        ),
    )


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
    claim, lease = edit.claim, edit.request.lease
    staying_ids = (claim.share_ids[position] for position in edit.staying)
    preparation, keepers = claim.preparation, fleet.keeper_priorities
    lifetime = lifetime_at_grant(fleet, claim, now) if claim.state == "waiting" else claim.lifetime
    established = sum(
        preparation.deadline is None or position < preparation.established for position in edit.staying
    )
    return replace(
        claim.after("placed") if claim.state == "waiting" else claim,
        request=edit.request,
        relaxed=claim.relaxed + grant.relaxed_rules,
        shares=(
            *(claim.shares[position] for position in edit.staying),
            *(placement.allocations for placement in grant.placements),
        ),
        ids=replica_ids_after(claim, edit.staying, len(grant.placements)),
        # Where the fewest domains are added, the whole claim may still be in more than it need be.
        least_span=None if claim.shares and grant.is_least_span else grant.is_least_span,
        suspect_ids=tuple(staying_id for staying_id in staying_ids if staying_id in claim.suspect_ids),
        generation=claim.generation + bool(claim.shares),
        reason=None if claim.state in ("waiting", "granted", "ready") else claim.reason,
        preparation=replace(preparation, established=established, placements=1),
        queue=replace(claim.queue, kept_units=(), room=None, chose_at=None, sought_victims_at=None),
        lifetime=replace(
            lifetime,
            borrows_from=tuple(sorted(keepers)) if grant.borrows_kept_units else lifetime.borrows_from,
            expires_at=lifetime.expires_at or (now + timedelta(seconds=lease) if lease else None),
        ),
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

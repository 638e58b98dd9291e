"""Grants, resizes and releases claims. Each is a case of one edit, made whole or not at all."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from datetime import datetime, timedelta
from typing import NamedTuple
from uuid import UUID, uuid5

from msgspec.structs import replace

from slotwise.ledger.addresses import AddressPicker, has_addresses
from slotwise.ledger.allowances import admit_request, allowance_of, require_may_grow, with_default_settings
from slotwise.ledger.derived_changes import next_generations
from slotwise.ledger.ends import lifetime_at_grant, require_ends_in_time
from slotwise.ledger.problems import SchedulingProblem
from slotwise.ledger.queue.keep_and_preempt import keeping_nothing
from slotwise.ledger.reservations.draws import (
    require_started,
    reservation_of,
    with_end_and_reservation,
    with_reserved_quota,
)
from slotwise.ledger.scheduling import Solve, may_borrow, outranks_the_queue
from slotwise.ledger.terms import outranked_bookings, placement_term, quota_term
from slotwise.model import limits
from slotwise.model.bookings import LONG_AGO
from slotwise.model.claim_changes import Batch, Resize
from slotwise.model.errors import BadInput, Changed, NameTaken, NoFit, NotFound, OverQuota, Refused, WrongUuid
from slotwise.model.reasons import Reason
from slotwise.model.records.allocations import ReplicaAllocations
from slotwise.model.records.consumers import Consumer, QueueEntry
from slotwise.model.records.registry import Change, by_uuid, deleting
from slotwise.model.requests import Request
from slotwise.model.segments import rank_at, replica_step, why_size_is_wrong
from slotwise.scheduler.decisions import Grant
from slotwise.scheduler.demand_building import GangRequest, all_rules, without_rules
from slotwise.scheduler.rails import RailsByNeed, aligned_rules, rails_held
from slotwise.state.fleet import Fleet
from slotwise.state.quotas import headroom_for_requests
from slotwise.views.health import unsound_positions


class NewClaim(NamedTuple):
    """All that is needed to make a claim. `by_member` is true if a member asked for it, and not an admin."""

    project: str
    name: str
    request: Request
    uuid: str
    now: datetime
    by_member: bool = False

    @property
    def as_waiting(self) -> Consumer:
        """The claim before it holds anything."""
        return Consumer(self.uuid, self.project, self.name, "waiting", self.now, self.request, (), ())


class ClaimEdit(NamedTuple):
    """A claim as it is, the request that it is to meet, and the positions of the replicas that stay."""

    claim: Consumer
    request: Request
    staying: Sequence[int] = ()

    @property
    def added_replicas(self) -> int:
        return self.request.replicas - len(self.staying)


def find_claim(fleet: Fleet, project: str, name: str, if_match: str | None = None) -> Consumer:
    """Return a claim by name. If `if_match` is given, it must be the claim's ETag, or just its uuid."""
    if (claim := fleet.claims.get((project, name))) is None:
        raise NotFound(f"There is no claim {name!r} in project {project!r}. `slotwise claims` lists them.")
    if if_match is None or if_match in (claim.uuid, claim.etag):
        return claim
    if if_match.startswith(f"{claim.uuid}."):
        raise _changed_error(name)
    raise WrongUuid(f"Claim {name!r} now has the uuid {claim.uuid}: it is not the one that you meant.")


def change_claim(
    fleet: Fleet, project: str, name: str, if_match: str | None, decide: Callable[[Consumer], Change]
) -> Change:
    """Find a claim, and return the change that `decide` makes of it.

    A write uses up its ETag even if it changes nothing, so that an older one cannot follow and undo it.
    """
    claim = find_claim(fleet, project, name, if_match)
    if (change := decide(claim)) or if_match != claim.etag:
        return change
    return Change(progressed=(_with_next_etag(claim),))


def changeable_request(claim: Consumer) -> Request:
    """Return a claim's request, or raise `Refused` if the claim cannot be resized or moved now."""
    if claim.request is None:
        raise Refused(f"Claim {claim.name!r} was made through Placement. Change it there.")
    if claim.moving:
        raise _moving_error(claim)
    if claim.lifetime.lapsed or (claim.state == "failed" and not claim.shares):
        raise Refused(
            f"Claim {claim.name!r} is {claim.lifetime.lapsed or claim.state}. Release it, and claim again."
        )
    return claim.request


def positions_of(claim: Consumer, replica_ids: Collection[int]) -> list[int]:
    """Return the positions of a claim's replicas that have these ids, in order."""
    ids, wanted_ids = claim.share_ids[: len(claim.replicas)], set(replica_ids)
    if unknown_ids := wanted_ids.difference(ids):
        raise BadInput(f"Claim {claim.name!r} has no replica {min(unknown_ids)}. `slotwise show` lists them.")
    return [position for position, replica_id in enumerate(ids) if replica_id in wanted_ids]


def require_right_size(request: Request) -> None:
    """Refuse a number of replicas that does not suit the request's segments or spares."""
    if problem := why_size_is_wrong(request):
        raise BadInput(f"replicas: {problem}")


def grant(fleet: Fleet, new: NewClaim, solve: Solve) -> Change:
    """Grant a new claim, or queue it if it may wait. The same request again changes nothing."""
    if existing := fleet.claims.get((new.project, new.name)):
        if not _asks_for(fleet, existing, new.request):
            raise _name_taken_error(new.name)
        return Change()
    edit = _admitted(fleet, new)
    try:
        return apply_edits(fleet, new.project, [edit], (), new.now, solve)
    except (NoFit, OverQuota) as refusal:
        if not new.request.queue:
            raise
        reason = Reason("over_quota" if isinstance(refusal, OverQuota) else "no_room")
    (addressed,) = give_addresses(fleet, new.project, [edit])
    return _enqueue(fleet, new, addressed.claim, reason)


def _asks_for(fleet: Fleet, claim: Consumer, request: Request) -> bool:
    """Return whether a claim has this request, as it is or with its project's default network settings."""
    return claim.request == request or claim.request == with_default_settings(fleet, claim.project, request)


def _admitted(fleet: Fleet, new: NewClaim) -> ClaimEdit:
    """Return the edit that makes a new claim, with its end, reservation and default network settings."""
    require_right_size(new.request)
    if allowance_of(fleet, new.project) is None:
        return ClaimEdit(with_end_and_reservation(fleet, new.as_waiting), new.request)
    request = admit_request(fleet, new.project, new.request)
    claim = with_end_and_reservation(fleet, new._replace(request=request).as_waiting)
    return ClaimEdit(claim.with_networking(had_allowance=True), request)


def _enqueue(fleet: Fleet, new: NewClaim, waiting: Consumer, reason: Reason) -> Change:
    """Put a claim in the queue, behind all those of its priority or a higher one."""
    if len(fleet.queue) >= limits.WAITING_CLAIMS:
        raise Refused(f"{limits.WAITING_CLAIMS:,} claims are waiting, which is the limit. Try again later.")
    if sum(claim.project == new.project for claim in fleet.queue.values()) >= limits.WAITING_IN_A_PROJECT:
        raise Refused(
            f"The project has {limits.WAITING_IN_A_PROJECT:,} claims waiting, which is the limit. Try later."
        )
    key_ahead = next(fleet.queue.irange(maximum=(-new.request.priority, 2**62), reverse=True), (0, 0))
    ticket_ahead = key_ahead[1]
    entry = QueueEntry(ticket=ticket_ahead + 1, by_admin=not new.by_member)
    return Change(consumers=by_uuid([replace(waiting, reason=reason, queue=entry)]))


def resize(fleet: Fleet, claim: Consumer, target: Resize, now: datetime, solve: Solve) -> Change:
    """Change the number of a claim's replicas. Those named in `remove` go first, and then the last ones."""
    request = replace(changeable_request(claim), replicas=target.replicas)
    if unknown_ids := set(target.remove).difference(claim.share_ids):
        if request == claim.request and unknown_ids == set(target.remove):  # The same resize was sent again.
            return Change()
        raise BadInput(f"Claim {claim.name!r} has no replica {min(unknown_ids)}. `slotwise show` lists them.")
    if request == claim.request and not target.remove:
        return Change()
    if claim.state == "waiting":
        (edit,) = give_addresses(fleet, claim.project, [_resizing(fleet, claim, request, ())])
        return Change(progressed=(replace(keeping_nothing(edit.claim), request=request),))
    removed_ids = set(target.remove)
    staying = [
        position for position, replica_id in enumerate(claim.share_ids) if replica_id not in removed_ids
    ]
    edit = _resizing(fleet, claim, request, staying[: target.replicas])
    return apply_edits(fleet, claim.project, [edit], (), now, solve)


def _resizing(fleet: Fleet, claim: Consumer, request: Request, staying: Sequence[int]) -> ClaimEdit:
    """Return the edit that resizes a claim. It may always shrink, but grows only within its allowance."""
    require_right_size(request)
    step = replica_step(request.hosts.rules)
    if step > 1 and any(
        count != step for count in Counter(position // step for position in staying).values()
    ):
        raise BadInput(
            f"Claim {claim.name!r} is in segments of {step:,}, so only whole ones can be removed. Name all "
            "of a segment's replicas, or exchange single ones with: slotwise replace"
        )
    had_replicas = changeable_request(claim).replicas if claim.state == "waiting" else len(staying)
    if request.replicas > had_replicas:
        require_may_grow(fleet, claim, request)
        _require_sound_new_ranks(fleet, claim, request, staying)
        require_ends_in_time(fleet, claim)
    return ClaimEdit(claim, request, staying)


def _require_sound_new_ranks(fleet: Fleet, claim: Consumer, request: Request, staying: Sequence[int]) -> None:
    """Refuse a growth that would give an unsound spare a rank.

    Without segments, the new last are the spares.
    """
    unsound = set(unsound_positions(fleet, claim)) if request.spares else ()
    for position, old_position in enumerate(staying):
        if (
            old_position in unsound
            and claim.rank_at(old_position) is None
            and rank_at(request, position) is not None
        ):
            raise Refused(
                f"Replica {claim.share_ids[old_position]} of {claim.name!r} is an unsound spare, and would "
                "get a rank. Remove it with --remove, or first run: slotwise replace"
            )


def commit(fleet: Fleet, project: str, batch: Batch, seed: UUID, now: datetime, solve: Solve) -> Change:
    """Apply a batch whole. Like `change_claim`, it uses up the ETags even of claims that stay the same."""
    guarded_claims = {name: fleet.claims.get((project, name)) for name in batch.etags}
    for name, claim in guarded_claims.items():
        if batch.etags[name] != (claim and claim.etag):
            raise _changed_error(name)
    change = apply_edits(fleet, project, *diff_batch(fleet, project, batch, seed, now), now, solve)
    touched_uuids = set(change.claims)
    unchanged = (claim for claim in guarded_claims.values() if claim and claim.uuid not in touched_uuids)
    return replace(change, progressed=tuple(map(_with_next_etag, unchanged)))


def diff_batch(
    fleet: Fleet, project: str, batch: Batch, seed: UUID, now: datetime
) -> tuple[list[ClaimEdit], list[Consumer]]:
    """Turn a batch into the edits to make and the claims to release.

    A claim listed under both `claims` and `release` is replaced, unless its request is unchanged. A batch
    that has already been applied gives nothing, so a retry is safe.
    """
    edits, to_release = [], dict.fromkeys(batch.release)
    for name, request in batch.claims.items():
        claim = fleet.claims.get((project, name))
        if claim and _asks_for(fleet, claim, request):
            to_release.pop(name, None)
        elif claim is None or name in to_release:
            if claim and claim.moving:
                raise _moving_error(claim)
            edits.append(_admitted(fleet, NewClaim(project, name, request, str(uuid5(seed, name)), now)))
        elif _asks_for(fleet, claim, replace(request, replicas=changeable_request(claim).replicas)):
            resized = replace(changeable_request(claim), replicas=request.replicas)
            edits.append(_resizing(fleet, claim, resized, range(min(len(claim.shares), request.replicas))))
        else:
            raise _name_taken_error(name)
    is_repeated = (
        batch.claims and not edits and not any((project, name) in fleet.claims for name in to_release)
    )
    return edits, [] if is_repeated else [find_claim(fleet, project, name) for name in to_release]


def release(fleet: Fleet, project: str, name: str, if_match: str | None = None) -> Change:
    return Change(consumers=deleting([find_claim(fleet, project, name, if_match).uuid]))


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


def scheduling_problem_for(
    fleet: Fleet,
    project: str,
    edits: Sequence[ClaimEdit],
    released: Sequence[Consumer] = (),
    now: datetime | None = None,
) -> SchedulingProblem:
    """Return the problem of placing the replicas that some edits add, with a gang for each edit that grows.

    What the edits and releases give up counts as free, unless it must be cleaned first.
    """
    gangs = tuple(
        _added_gang(fleet, edit, gang_id) for gang_id, edit in enumerate(edits) if edit.added_replicas > 0
    )
    leaving = claims_given_up(edits, released)
    freed = {}
    for host_name, holdings in fleet.holdings_by_host(leaving).items():
        is_managed = fleet.hosts[host_name].root_provider.management.managed
        freed[host_name] = [
            holding for holding in holdings if not (is_managed and holding.allocation.footprint)
        ]
    growing = [edit.claim for edit in edits if edit.added_replicas > 0]
    freed_shares = [share for claim in leaving for share in claim.shares]
    return problem_of_claims(fleet, project, gangs, growing, freed_shares, now)._replace(released=freed)


def problem_of_claims(
    fleet: Fleet,
    project: str,
    gangs: tuple[GangRequest, ...],
    claims: Sequence[Consumer],
    freed: Sequence[ReplicaAllocations],
    now: datetime | None,
    start: datetime = LONG_AGO,
) -> SchedulingProblem:
    """Return the problem of placing gangs for some claims, with what their quota, rank and ends allow them.

    With a `start`, it asks about that time. The quota does not count what is `freed`.
    """
    requests, reservation = [gang.request for gang in gangs], reservation_of(fleet, claims)
    term = quota_term(fleet, claims, now)._replace(start=start)
    headroom = headroom_for_requests(fleet, project, requests, freed, term)
    if reservation and term.end <= reservation.until:
        headroom = with_reserved_quota(fleet, reservation, headroom, freed)
    priority = min((request.priority for request in requests), default=0)
    may_use_kept = reservation is not None or outranks_the_queue(fleet, priority)
    return SchedulingProblem(
        gangs,
        headroom,
        may_use_kept=may_use_kept,
        may_borrow=not may_use_kept and may_borrow(fleet, requests),
        term=placement_term(fleet, claims, now)._replace(start=start),
        outranked=outranked_bookings(fleet, priority),
        reservation=reservation,
    )


def _added_gang(fleet: Fleet, edit: ClaimEdit, gang_id: int) -> GangRequest:
    claim = edit.claim
    return GangRequest(
        replace(without_relaxed_rules(claim, edit.request), replicas=edit.added_replicas),
        gang_id,
        existing_hosts=tuple(
            fleet.host_name(claim.shares[position][0].provider) for position in edit.staying
        ),
        claim_name=claim.name,
        project=claim.project,
        rails=rails_of(fleet, claim, edit.staying),
    )


def rails_of(fleet: Fleet, claim: Consumer, positions: Iterable[int]) -> RailsByNeed:
    """Return the rails that a claim's replicas at some positions are on, which new ones must be on too."""
    rails: RailsByNeed = {}
    if claim.request and (rules := aligned_rules(claim.request)):
        for share in (claim.shares[position] for position in positions):
            rails = rails_held(fleet.host_of(share[0].provider), claim.request, share) | rails
            if len(rails) == len(rules):
                break
    return rails


def claims_given_up(edits: Sequence[ClaimEdit], released: Sequence[Consumer]) -> list[Consumer]:
    """Return the released and the edited claims, each with only the replicas that it gives up."""
    return [
        *released,
        *(replace(edit.claim, shares=_shares_given_up(edit)) for edit in edits if edit.claim.shares),
    ]


def without_relaxed_rules(claim: Consumer, request: Request) -> Request:
    """Drop the preferences that a claim has already lost, since they do not bind its new replicas."""
    if not claim.relaxed:
        return request
    return without_rules(
        request, [position for position, rule in enumerate(all_rules(request)) if rule in claim.relaxed]
    )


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


def _shares_given_up(edit: ClaimEdit) -> tuple[ReplicaAllocations, ...]:
    staying = set(edit.staying)
    return tuple(share for position, share in enumerate(edit.claim.shares) if position not in staying)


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


def _with_next_etag(claim: Consumer) -> Consumer:
    return replace(claim, revision=claim.revision + 1)


def _changed_error(name: str) -> Changed:
    return Changed(f"Claim {name!r} has changed since you read it. Look at it, and send this again.")


def _moving_error(claim: Consumer) -> Refused:
    return Refused(f"Claim {claim.name!r} is moving. Confirm or revert that first.")


def _name_taken_error(name: str) -> NameTaken:
    return NameTaken(
        f"Claim {name!r} exists with another request. Pick another name, resize it, or release it."
    )

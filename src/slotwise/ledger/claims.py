"""Grants, resizes and releases claims. Each is a case of one edit, made whole or not at all."""

from collections import Counter
from collections.abc import Callable, Collection, Sequence
from datetime import datetime
from typing import NamedTuple
from uuid import UUID, uuid5

from msgspec.structs import replace

from slotwise.ledger.allowances import admit_request, allowance_of, require_may_grow, with_default_settings
from slotwise.ledger.claim_edits import apply_edits, give_addresses
from slotwise.ledger.claim_problems import ClaimEdit
from slotwise.ledger.ends import require_ends_in_time
from slotwise.ledger.queue.keep_and_preempt import keeping_nothing
from slotwise.ledger.reservations.draws import (
    with_end_and_reservation,
)
from slotwise.ledger.scheduling import Solve
from slotwise.model import limits
from slotwise.model.claim_changes import Batch, Resize
from slotwise.model.errors import BadInput, Changed, NameTaken, NoFit, NotFound, OverQuota, Refused, WrongUuid
from slotwise.model.reasons import Reason
from slotwise.model.records.consumers import Consumer, QueueEntry
from slotwise.model.records.registry import Change, by_uuid, deleting
from slotwise.model.requests import Request
from slotwise.model.segments import rank_at, replica_step, why_size_is_wrong
from slotwise.state.fleet import Fleet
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

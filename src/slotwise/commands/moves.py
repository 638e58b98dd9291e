"""Moving replicas: the destination is held beside the source, until the move is confirmed or reverted."""

from collections.abc import Sequence

from msgspec.structs import replace

from slotwise.commands.claims import as_kept, request_to_change, with_more_ids
from slotwise.commands.consequences import raised
from slotwise.commands.hosts import rooted_host
from slotwise.commands.questions import Question, Solve, outranks_the_queue
from slotwise.fleet.fleet import Fleet
from slotwise.fleet.index import HostIndex
from slotwise.model.errors import BadInput, NotReady, Refused
from slotwise.model.records import Allocation, Change, Consumer, Footprint, Share, mode_of
from slotwise.model.requests import Need, Request
from slotwise.model.sharing import Move
from slotwise.scheduler.wishes import Wish
from slotwise.solver.devices import Holding


def start(fleet: Fleet, claim: Consumer, move: Move, solve: Solve) -> Change:
    """A destination is not counted against the quota, so a project that has used it all can still move."""
    if strays := set(move.replicas).difference(claim.share_ids[: len(claim.replicas)]):
        raise BadInput(f"Claim {claim.name!r} has no replica {min(strays)}. `slotwise show` lists them.")
    positions = [
        p for p in range(len(claim.replicas)) if not move.replicas or claim.share_ids[p] in move.replicas
    ]
    destinations = {fleet.host_name(share[0].provider) for share in claim.shares[len(claim.replicas) :]}
    if claim.moving and sorted(claim.moving) == positions and (not move.to or destinations <= set(move.to)):
        return Change()
    request_to_change(claim)
    if claim.deadline or not claim.shares:
        raise NotReady(f"Claim {claim.name!r} is still {claim.state}. Wait for it, and then move it.")
    groups = wishes_to_move(fleet, claim, positions, [rooted_host(fleet, name).name for name in move.to])
    if unknown := move.avoid.keys() - {
        own.provider.device for name in move.to for own in fleet.hosts[name].devices
    }:
        raise BadInput(f"There is no device {min(unknown)!r} to avoid there. `slotwise devices` lists them.")
    wishes, may_use_kept = tuple(wish for wish, _ in groups), outranks_the_queue(fleet, claim.priority)
    grants = solve(fleet, Question(wishes, may_use_kept=may_use_kept, avoided=avoided(fleet.hosts, move)))
    shares = [seat.share for grant in grants for seat in grant.seats]
    moving = replace(
        claim,
        shares=(*claim.shares, *shares),
        ids=with_more_ids(claim, range(len(claim.shares)), len(shares)),
        moving=tuple(position for _, own in groups for position in own),
        relaxed=claim.relaxed + grants[0].relaxed,
        established=len(claim.shares),
        generation=claim.generation + 1,
    )
    return Change(
        consumers=(moving,), generations=raised(fleet, (own.provider for share in shares for own in share))
    )


def finish(claim: Consumer, *, confirm: bool) -> Change:
    if not claim.moving:
        why = f": {claim.reason}" if claim.reason else ""
        raise Refused(f"Claim {claim.name!r} is not moving{why}. `slotwise show` says where it is.")
    if confirm and claim.deadline:
        raise NotReady(
            f"The destination of {claim.name!r} is not prepared yet. Wait for it, or revert the move."
        )
    staying = list(range(len(claim.replicas)))
    for destination, source in enumerate(claim.moving if confirm else (), len(staying)):
        staying[source] = destination
    shares, ids = tuple(claim.shares[position] for position in staying), with_more_ids(claim, staying, 0)
    return Change(
        consumers=(replace(claim, shares=shares, ids=ids, moving=(), generation=claim.generation + 1),)
    )


def wishes_to_move(
    fleet: Fleet, claim: Consumer, positions: Sequence[int], to: Sequence[str] | None, gang: int = 0
) -> list[tuple[Wish, list[int]]]:
    """Each with the positions that it is for. No `to` means other hosts than theirs, and None any host."""
    hosts, moving = [fleet.host_name(share[0].provider) for share in claim.replicas], set(positions)
    request = as_kept(claim, claim.request) if claim.request else Request()
    if to:
        request = replace(
            request, hosts=replace(request.hosts, where=request.hosts.where | {"host": tuple(to)})
        )
    beside = tuple(name for position, name in enumerate(hosts) if position not in moving)
    avoid = () if to or to is None else tuple(sorted({hosts[position] for position in moving}))
    groups: dict[str, tuple[dict[str, Need], list[int]]] = {}
    for position in positions:
        needs = _needs_like(request, claim.shares[position])
        groups.setdefault(repr(needs), (needs, []))[1].append(position)
    return [
        (Wish(replace(request, needs=needs, replicas=len(own)), gang, beside, avoid), own)
        for needs, own in groups.values()
    ]


def avoided(index: HostIndex, move: Move) -> dict[str, list[Holding]]:
    """As holdings of nobody's. One in a mode of its own closes the whole device."""
    found: dict[str, list[Holding]] = {}
    for name, device in ((host, device) for host in set(move.to) for device in index[host].devices):
        if (cells := move.avoid.get(device.provider.device or "")) is not None:
            mode = next((mode_of(offer) for offer in device.offers if offer.starts and cells), "avoided")
            ghost = Allocation("", device.provider.uuid, "", 0, footprint=Footprint(mode, cells or (0,)))
            found.setdefault(name, []).append(Holding("", ghost))
    return found


def _needs_like(request: Request, share: Share) -> dict[str, Need]:
    """A running workload needs what it has: the same alternative, and the same type."""
    by_need: dict[str, list[Allocation]] = {}
    for own in share:
        by_need.setdefault(own.need, []).append(own)
    needs = {}
    for name, held in by_need.items():
        types, count = {own.type for own in held}, sum(own.amount for own in held)
        plain = Need(held[0].resource_class, count, held[0].type if len(types) == 1 else None)
        choices = (request.needs[name], *request.needs[name].otherwise) if name in request.needs else ()
        alike = (own for own in choices if (own.resource_class, own.count) == (plain.resource_class, count))
        chosen = next((own for own in alike if own.type in (None, plain.type)), plain)
        needs[name] = replace(chosen, type=plain.type, otherwise=())
    return needs

"""Replaces a claim's replicas that are on sick devices. Each new replica takes over the old one's rank.

A sound spare takes a rank at once. Every other replacement is a move that confirms itself, once its
destination is prepared, so the claim is as it was if that fails.
"""

from collections.abc import Sequence

from msgspec.structs import replace

from slotwise.ledger import moves
from slotwise.ledger.claims import positions_of
from slotwise.ledger.scheduling import Solve
from slotwise.model.claim_changes import Replacement
from slotwise.model.errors import NoFit, OverQuota
from slotwise.model.records.allocations import ReplicaAllocations
from slotwise.model.records.consumers import Consumer
from slotwise.model.records.registry import Change, by_uuid, written
from slotwise.model.segments import segment_at, spare_group_size
from slotwise.state.fleet import Fleet
from slotwise.views.health import unsound_positions


def replace_replicas(
    fleet: Fleet, claim: Consumer, replacement: Replacement, solve: Solve, *, by_admin: bool = False
) -> Change:
    """Replace the replicas that are named, or else all that are unsound.

    Either every such rank gets sound devices, or nothing changes. A sick spare is renewed if there is room.
    """
    if claim.moving and claim.is_replacing and not replacement.replica_ids:
        return Change()  # The same replacement was sent again.
    if refusal := moves.why_immovable(claim):
        raise refusal
    named = positions_of(claim, replacement.replica_ids)
    unwanted = named or unsound_positions(fleet, claim)
    order = _order_with_spares_used(fleet, claim, unwanted, must_change_host=bool(named))
    suspect_ids = {*claim.suspect_ids, *replacement.replica_ids}.intersection(claim.share_ids)
    swapped = claim.with_shares_at(order)
    if swapped != claim:
        swapped = replace(swapped, suspect_ids=tuple(sorted(suspect_ids)))
    leaving = [position for position, old_position in enumerate(order) if old_position in unwanted]
    ranked = [position for position in leaving if swapped.rank_at(position) is not None]

    def move(positions: Sequence[int]) -> Change:
        # A replica that is named though it seems sound leaves its host, since the fault is not known.
        change = moves.hold_destinations(
            fleet, swapped, positions, () if replacement.replica_ids else None, solve, by_admin=by_admin
        )
        return replace(
            change, consumers=by_uuid(_as_replacing(fleet, moving) for moving in written(change.consumers))
        )

    if leaving == ranked:
        return move(leaving) if leaving else Change()
    try:
        return move(leaving)
    except (NoFit, OverQuota) as refusal:
        if not ranked and swapped == claim:
            refusal.detail = f"Every rank is sound, but a spare cannot be renewed. {refusal.detail}"
            raise
    return move(ranked) if ranked else Change(consumers=by_uuid([swapped]))


def _order_with_spares_used(
    fleet: Fleet, claim: Consumer, unwanted: Sequence[int], *, must_change_host: bool
) -> list[int]:
    """Return the claim's positions, with unwanted ranks exchanged for sound spares of their own segments."""
    order = list(range(len(claim.shares)))
    if not (claim.request and claim.request.spares):
        return order
    rules, size = claim.request.hosts.rules, spare_group_size(claim.request)
    hosts = [fleet.host_of(share[0].provider) for share in claim.shares]
    unusable = {*unwanted, *unsound_positions(fleet, claim)}
    unusable.update(position for position, share in enumerate(claim.shares) if _is_cordoned(fleet, share))
    for position in unwanted:
        group_end = (position // size + 1) * size
        spares = (
            spare
            for spare in range(group_end - claim.request.spares, group_end)
            if order[spare] not in unusable
            and not (must_change_host and hosts[spare] is hosts[position])
            and all(segment_at(rule, spare) == segment_at(rule, position) for rule in rules)
        )
        if claim.rank_at(position) is not None and (spare := next(spares, None)) is not None:
            order[position], order[spare] = order[spare], order[position]
    return order


def _is_cordoned(fleet: Fleet, share: ReplicaAllocations) -> bool:
    providers = (fleet.providers[unit.provider] for unit in share)
    return any(provider.cordon or fleet.providers[provider.root].cordon for provider in providers)


def _as_replacing(fleet: Fleet, claim: Consumer) -> Consumer:
    """Mark a move as a replacement.

    It waits for no host that has only sources, as those may never be ready.
    """
    replacing = replace(claim, is_replacing=True)
    awaited_hosts = {fleet.host_name(unit.provider) for unit in replacing.awaited_allocations}
    pending = {host: cause for host, cause in claim.preparation.pending.items() if host in awaited_hosts}
    return replacing.with_preparation(pending=pending)

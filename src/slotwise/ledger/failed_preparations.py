"""Rolls back a claim that could not be prepared: it gives up what is new, or is placed again."""

from collections.abc import Collection
from contextlib import suppress

from msgspec.structs import replace

from slotwise.ledger.terms import placement_term, quota_term
from slotwise.model.errors import Refused
from slotwise.model.networks import VfSettings
from slotwise.model.reasons import Reason, reason_value
from slotwise.model.records.allocations import Allocation
from slotwise.model.records.consumers import Consumer
from slotwise.model.requests import Request
from slotwise.scheduler import decisions
from slotwise.scheduler.demand_building import GangRequest
from slotwise.scheduler.placements import allocations_by_host
from slotwise.state.device import Holding
from slotwise.state.fleet import Fleet
from slotwise.state.host import HostState
from slotwise.state.index.term_views import index_during
from slotwise.state.quotas import headroom_for_requests

MAX_PLACEMENTS = 3
_SEARCH_STEPS = 2_000_000  # This is modest, since the write lock is held meanwhile.


def rolled_back(fleet: Fleet, claim: Consumer, failed_on: Collection[str]) -> Consumer:
    """Return a claim after its preparation has failed on some hosts.

    A growth or a move is undone. A new claim is placed again if its request allows that, and otherwise fails.
    """
    if claim.request and claim.preparation.established:
        return replace(
            claim.after("rolled_back").with_preparation(
                deadline=None, placements=claim.preparation.placements + 1
            ),
            request=replace(claim.request, replicas=claim.preparation.established),
            is_replacing=False,
            shares=claim.shares[: claim.preparation.established],
            ids=claim.ids[: claim.preparation.established],
            moving=(),
            reason=Reason(
                "move_undone" if claim.moving else "growth_undone", cause=reason_value(claim.reason)
            ),
            generation=claim.generation + 1,
        )
    if claim.request and claim.request.replace and claim.preparation.placements < MAX_PLACEMENTS:
        holdings = fleet.holdings_by_host([claim])
        for reusable_hosts in (holdings.keys() - failed_on, set()):
            with suppress(Refused):
                if replaced := _placed_again(fleet, claim, claim.request, holdings, reusable_hosts):
                    return replaced
    return replace(
        claim.after("abandoned").with_preparation(pending={}, deadline=None),
        shares=(),
        ids=(),
        generation=claim.generation + 1,
    )


def _placed_again(
    fleet: Fleet,
    claim: Consumer,
    request: Request,
    holdings_by_host: dict[str, list[Holding]],
    reusable_hosts: Collection[str],
) -> Consumer | None:
    """Place a claim anew. It may keep its units on `reusable_hosts`, but the rest must be cleaned first."""
    index = index_during(fleet.hosts, placement_term(fleet, [claim], None)).copy()
    for host_name, holdings in holdings_by_host.items():
        freed = [
            holding for holding in holdings if host_name in reusable_hosts or not holding.allocation.footprint
        ]
        index.put(index[host_name].with_holdings_removed(freed))
    headroom = headroom_for_requests(
        fleet, claim.project, [request], claim.shares, quota_term(fleet, [claim], None)
    )
    (grant,) = decisions.place(index, [GangRequest(request, project=claim.project)], headroom, _SEARCH_STEPS)
    for host_name, allocations in allocations_by_host(grant.placements).items():
        if host_name in reusable_hosts and not _avoids_released_units(
            index[host_name], holdings_by_host[host_name], allocations
        ):
            return None
    # With its old grant id, a unit that the claim keeps stays prepared.
    grant_ids = {unit.provider: unit.footprint.grant for unit in claim.allocations if unit.footprint}
    placed = replace(
        claim.after("rolled_back").with_preparation(placements=claim.preparation.placements + 1),
        shares=tuple(
            tuple(unit.granted_as(grant_ids.get(unit.provider, "")) for unit in placement.allocations)
            for placement in grant.placements
        ),
        relaxed=grant.relaxed_rules,
        least_span=grant.is_least_span,
        generation=claim.generation + 1,
    )
    return placed if _keeps_vf_settings(claim, placed) else None


def _keeps_vf_settings(claim: Consumer, placed: Consumer) -> bool:
    """Return whether each VF that a claim keeps has the same settings. Its host is not waited for again."""

    def settings_by_vf(version: Consumer) -> dict[tuple[str, int], VfSettings | None]:
        settings: dict[tuple[str, int], VfSettings | None] = {}
        for position, share in enumerate(version.shares):
            settings |= {(unit.provider, slot): None for unit in share for slot in unit.slots}
            settings |= version.vf_settings(position)
        return settings

    before = settings_by_vf(claim)
    return all(before.get(vf, settings) == settings for vf, settings in settings_by_vf(placed).items())


def _avoids_released_units(host: HostState, held: list[Holding], wanted: list[Allocation]) -> bool:
    """Return whether the units that are new to the claim are clear of those that it gives up."""

    def single_units(allocations: list[Allocation]) -> set[Allocation]:
        return {
            replace(allocation.granted_as(""), need="").with_slots((slot,))
            for allocation in allocations
            for slot in allocation.slots
        }

    old_units, new_units = single_units([holding.allocation for holding in held]), single_units(wanted)
    while_cleaning = host.with_holdings_added([Holding("", unit) for unit in old_units - new_units])
    return while_cleaning.has_free(new_units - old_units)

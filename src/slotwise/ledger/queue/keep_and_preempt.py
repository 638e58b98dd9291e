"""Chooses what a waiting claim keeps from others, and which claims it preempts to get that.

The first in the queue keeps the placement that is nearest to being free. A later one keeps a placement only
while it preempts the claims that are on it. A claim that keeps units is called a keeper.
"""

from collections.abc import Callable, Iterable
from datetime import datetime, timedelta
from typing import NamedTuple

from msgspec.structs import replace

from slotwise.ledger.problems import SchedulingProblem, index_for
from slotwise.ledger.queue.keep_limits import KeepableUnits, keepable_units
from slotwise.model.reasons import Reason, reason_value
from slotwise.model.records.allocations import Allocation, Footprint, ReplicaAllocations
from slotwise.model.records.consumers import Consumer
from slotwise.scheduler.fit_checks import find_placement
from slotwise.scheduler.victim_search import Eviction, VictimSearch
from slotwise.solver.budget import Budget
from slotwise.state.device import Holding, came_from
from slotwise.state.fleet import Fleet
from slotwise.state.index.host_index import HostIndex
from slotwise.state.quotas import effective_quota

PATIENCE = timedelta(hours=1)  # A keeper waits at least this long for tenants to leave.
_FIRST_RETRY = timedelta(minutes=1)  # A claim that found nothing to keep looks again this soon.
PREEMPTING = Reason("preempting")
# All other reasons are worked out by `waiting_reasons`.
_KEEPING_REASON_CODES = ("held_up", "preempting", "keeps_too_little")
_WHOLE_DEVICE = Footprint("kept", (0,))  # No offer has this mode, so it closes a device.


class KeepChoice(NamedTuple):
    """The waiting claim with what it now keeps, and the uuids of the claims to which it gives notice."""

    claim: Consumer
    victims: tuple[str, ...] = ()


def has_keeping_reason(claim: Consumer) -> bool:
    """Return whether the claim's reason is about what it keeps, and so was set by this module."""
    reason = reason_value(claim.reason)
    return reason is not None and reason.code in _KEEPING_REASON_CODES


def keeping_nothing(claim: Consumer) -> Consumer:
    return replace(
        claim.with_queue(kept_units=(), room=None, chose_at=None), reason=_reason_without_keeping(claim)
    )


def is_due(claim: Consumer, last_search: datetime | None, now: datetime) -> bool:
    """Return whether it is time for a waiting claim to search again for units to keep.

    The interval doubles each time, and each search avoids the tenants that have outlasted the one before. So
    a tenant that never leaves is given up on, and those that are merely slow are not given up on for ever.
    """
    if last_search is None or last_search > now + _FIRST_RETRY:  # The clock may have stepped back.
        return True
    waited = last_search - claim.created_at
    interval = max(PATIENCE, waited) if claim.queue.kept_units else min(max(_FIRST_RETRY, waited), PATIENCE)
    return now >= last_search + interval


def after_failed_search(claim: Consumer, now: datetime, *, is_first: bool) -> Consumer:
    """Note the time of a search that found nothing. One that was not due is not noted, to save a write."""
    if is_first or claim.queue.kept_units:
        return claim.with_queue(chose_at=now) if is_due(claim, claim.queue.chose_at, now) else claim
    if is_due(claim, claim.queue.sought_victims_at, now):
        return claim.with_queue(sought_victims_at=now)
    return claim


class KeepPlanner:
    """Chooses what to keep for a waiting claim that does not fit. Its methods may raise `OutOfBudget`."""

    def __init__(
        self, snapshot: Fleet, claim: Consumer, problem: SchedulingProblem, now: datetime, budget: Budget
    ) -> None:
        self._snapshot, self._problem, self._now, self._budget = snapshot, problem, now, budget
        if claim.queue.kept_units and not self._are_kept_units_useful(claim):
            claim = keeping_nothing(claim)
        self._claim = claim
        self._is_due = is_due(claim, claim.queue.chose_at, now)
        # These have stayed on the kept hosts for the whole interval, so the next choice goes round them.
        holdings = self._holdings_on_hosts_of(claim.queue.kept_units)
        self._stubborn_tenants = {holding.consumer for holding in holdings} if self._is_due else set()

    def plan_as_first(self) -> KeepChoice:
        """Choose for the first claim in the queue.

        In order of preference, it keeps units that only await cleaning, units whose tenants it may preempt,
        or the units that are nearest to being free.
        """
        if not (self._is_due or self._has_become_able_to_preempt()):
            return KeepChoice(self._claim)
        index = self._index_once_cleaned(self._problem)
        if placed := find_placement(index, self._problem.gangs, self._problem.headroom, self._budget):
            return self._keep(Eviction((), placed[0]))
        if choice := self._choose_victims(index, self._may_preempt):
            return choice
        if not self._is_due:
            return KeepChoice(self._claim)
        if eviction := self._victim_search(
            index, lambda tenant: tenant.uuid not in self._stubborn_tenants
        ).by_emptying_hosts():
            return self._keep(eviction)
        reason = Reason("held_up") if self._stubborn_tenants else _reason_without_keeping(self._claim)
        return KeepChoice(replace(self._claim.with_queue(chose_at=self._now), reason=reason))

    def plan_as_later(self) -> KeepChoice:
        """Choose for a claim behind the first, which keeps units only by preempting their tenants.

        It may get what the first keeps only from tenants that were there before that was kept. Otherwise a
        stream of preemptible claims, each replaced by a firm one, could hold off the first for ever.
        """
        if self._claim.queue.kept_units and not self._is_due:
            return KeepChoice(self._claim)
        snapshot = self._snapshot

        def may_preempt(victim: Consumer) -> bool:
            return self._may_preempt(victim) and snapshot.keeper_priorities.keys().isdisjoint(
                victim.lifetime.borrows_from
            )

        kept_units = (
            unit
            for keeper in snapshot.keeper_priorities
            for unit in snapshot.consumers[keeper].queue.kept_units
        )
        unkept_providers = {
            holding.allocation.provider
            for holding in self._holdings_on_hosts_of(kept_units)
            if (tenant := snapshot.consumers.get(holding.consumer)) and may_preempt(tenant)
        }
        index = index_for(
            snapshot.hosts,
            self._problem._replace(unkept_providers=tuple(sorted(unkept_providers)), may_borrow=False),
        )
        needs_victims = not find_placement(index, self._problem.gangs, self._problem.headroom, self._budget)
        if needs_victims and (choice := self._choose_victims(index, may_preempt)):
            return choice
        waiting = keeping_nothing(self._claim) if self._claim.queue.kept_units else self._claim
        return KeepChoice(after_failed_search(waiting, self._now, is_first=False))

    def _choose_victims(self, index: HostIndex, may_preempt: Callable[[Consumer], bool]) -> KeepChoice | None:
        """Choose the fewest victims, but only if the claim may keep all that it needs.

        Otherwise other claims could take the rest, and the victims would go in vain.
        """
        if (eviction := self._fewest_victims(index, may_preempt)) is None:
            return None
        units, short_class = self._keepable(eviction, eviction.victims)
        return None if short_class else KeepChoice(self._claim_keeping(units, PREEMPTING), eviction.victims)

    def _keep(self, eviction: Eviction) -> KeepChoice:
        units, short_class = self._keepable(eviction)
        too_little = Reason("keeps_too_little", resource=short_class) if short_class and units else None
        return KeepChoice(self._claim_keeping(units, too_little or _reason_without_keeping(self._claim)))

    def _keepable(self, eviction: Eviction, victims: Iterable[str] = ()) -> KeepableUnits:
        return keepable_units(
            self._snapshot,
            self._claim,
            (unit for placement in eviction.placements for unit in placement.allocations),
            victims,
        )

    def _claim_keeping(self, units: list[Allocation], reason: Reason | str | None) -> Consumer:
        kept = (*units, *_iommu_neighbours(self._snapshot, units))
        return replace(self._claim.with_queue(kept_units=kept, room=None, chose_at=self._now), reason=reason)

    def _are_kept_units_useful(self, claim: Consumer) -> bool:
        """Return whether the claim would still be granted what it keeps, once the tenants there have gone.

        A cordon, a label or a quota may have changed since it chose, and nobody must be preempted in vain.
        """
        snapshot = self._snapshot
        if not all(_is_in_service(snapshot, unit) for unit in claim.queue.kept_units):
            return False
        if claim.reason != PREEMPTING and _allowance_has_changed(snapshot, claim):
            return False
        holdings = self._holdings_on_hosts_of(claim.queue.kept_units)
        tenants = filter(None, (snapshot.consumers.get(holding.consumer) for holding in holdings))
        is_clearing = any(holding.given_up for holding in holdings) or any(
            tenant.lifetime.preempted_by == claim.uuid for tenant in tenants
        )
        if claim.reason == PREEMPTING and not is_clearing:
            return False  # Its victims have gone, and another claim has taken their room.
        eventually_free: dict[str, list[Holding]] = {}
        for holding in holdings:
            if not holding.given_up or snapshot.cleanups[holding.consumer].state == "cleaning":
                eventually_free.setdefault(snapshot.host_name(holding.allocation.provider), []).append(
                    holding
                )
        problem = self._problem._replace(released=eventually_free, may_use_kept=True)
        return (
            find_placement(index_for(snapshot.hosts, problem), problem.gangs, problem.headroom, self._budget)
            is not None
        )

    def _has_become_able_to_preempt(self) -> bool:
        """Return whether the last tenant of its kept units that could not be preempted has just gone."""
        if self._claim.reason == PREEMPTING:
            return False
        kept_by_provider: dict[str, list[Allocation]] = {}
        for unit in self._claim.queue.kept_units:
            kept_by_provider.setdefault(unit.provider, []).append(unit)
        has_victims = False
        for holding in self._holdings_on_hosts_of(self._claim.queue.kept_units):
            allocation, tenant = holding.allocation, self._snapshot.consumers.get(holding.consumer)
            if tenant and self._may_preempt(tenant):
                has_victims |= allocation.provider in kept_by_provider
            elif any(_overlaps(allocation, unit) for unit in kept_by_provider.get(allocation.provider, ())):
                return False
        return has_victims

    def _may_preempt(self, tenant: Consumer) -> bool:
        """Return whether a tenant is preemptible, and less urgent or an equal that borrowed kept units."""
        if tenant.request is None or (tenant.lifetime.lapsed and tenant.uuid in self._stubborn_tenants):
            return False
        claim = self._claim
        is_equal_borrower = claim.uuid in tenant.lifetime.borrows_from and tenant.priority == claim.priority
        return tenant.request.preemptible and (tenant.priority < claim.priority or is_equal_borrower)

    def _fewest_victims(self, index: HostIndex, may_preempt: Callable[[Consumer], bool]) -> Eviction | None:
        if not any(map(may_preempt, self._snapshot.consumers.values())):
            return None
        eviction = next(self._victim_search(index, may_preempt).smallest_first(), None)
        self._budget.spend(0)  # If the search was cut short, fewer victims may do.
        return eviction

    def _victim_search(self, index: HostIndex, may_evict: Callable[[Consumer], bool]) -> VictimSearch:
        def evictable_holdings(uuid: str) -> dict[str, list[Holding]] | None:
            tenant = self._snapshot.consumers.get(uuid)
            return self._snapshot.holdings_by_host([tenant]) if tenant and may_evict(tenant) else None

        return VictimSearch(
            index, self._problem.gangs, self._problem.headroom, evictable_holdings, self._budget
        )

    def _index_once_cleaned(self, problem: SchedulingProblem) -> HostIndex:
        """Return the hosts as they will be once the cleanups that are under way have ended."""
        snapshot = self._snapshot
        cleanups = (
            cleanup
            for cleanup in snapshot.cleanups.values()
            if cleanup.state == "cleaning" and cleanup.uuid not in self._stubborn_tenants
        )
        return index_for(snapshot.hosts, problem._replace(released=snapshot.holdings_by_host((), cleanups)))

    def _holdings_on_hosts_of(self, units: Iterable[Allocation]) -> list[Holding]:
        snapshot = self._snapshot
        host_names = {
            snapshot.host_name(unit.provider) for unit in units if unit.provider in snapshot.providers
        }
        return [holding for name in sorted(host_names) for holding in snapshot.hosts[name].holdings]


def _reason_without_keeping(claim: Consumer) -> Reason | str | None:
    """Return the claim's reason, or `no_room` if that was about what it kept."""
    return Reason("no_room") if has_keeping_reason(claim) else claim.reason


def _allowance_has_changed(snapshot: Fleet, claim: Consumer) -> bool:
    """Return whether a claim keeps more than it now may, or has been given the quota that it lacked."""
    reason, limits = reason_value(claim.reason), effective_quota(snapshot, claim.project).limits
    if reason and reason.code == "keeps_too_little" and reason.resource in limits:
        return True
    return keepable_units(snapshot, claim, claim.queue.kept_units).short_class is not None


def _overlaps(held: Allocation, kept: Allocation) -> bool:
    return bool(held.footprint and kept.footprint and held.footprint.excludes(kept.footprint))


def _is_in_service(snapshot: Fleet, unit: Allocation) -> bool:
    """Return whether a kept unit is still reported and offered, and is not withheld from new claims."""
    provider = snapshot.providers.get(unit.provider)
    if provider is None or provider.missing or unit not in provider.kept_units:
        return False
    host = snapshot.host_of(unit.provider)
    for device in host.devices if unit.footprint else ():
        if device.provider.uuid == unit.provider:
            is_offered = any(came_from(unit, offer) and not offer.barred for offer in device.offers)
            return not device.withheld and (is_offered or unit.footprint == _WHOLE_DEVICE)
    pools = (
        pool
        for pool in host.pools
        if (pool.provider, pool.resource_class) == (unit.provider, unit.resource_class)
    )
    return any(not pool.withheld for pool in pools)


def _iommu_neighbours(snapshot: Fleet, units: Iterable[Allocation]) -> ReplicaAllocations:
    """Return the other devices of these units' IOMMU groups, where a newcomer could block them as well."""
    groups_by_host: dict[str, set[str]] = {}
    kept_providers = set()
    for unit in units:
        kept_providers.add(unit.provider)
        if unit.footprint and unit.footprint.groups:
            groups_by_host.setdefault(snapshot.host_name(unit.provider), set()).update(unit.footprint.groups)
    return tuple(
        Allocation("", device.provider.uuid, "", 0, footprint=_WHOLE_DEVICE)
        for host_name, groups in groups_by_host.items()
        for device in snapshot.hosts[host_name].devices
        if groups.intersection(device.iommu_groups)
        and device.provider.uuid not in kept_providers
        and not device.withheld
    )

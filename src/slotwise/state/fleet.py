"""Holds all the ledger's records in memory, and keeps the lookups and hosts in step with each change."""

import copy
from collections import Counter
from collections.abc import Callable, Iterable
from itertools import chain, groupby
from operator import attrgetter
from typing import NamedTuple

import msgspec
from msgspec.structs import replace
from sortedcontainers import SortedDict, SortedSet

from slotwise.model.access import Token
from slotwise.model.bookings import SOON
from slotwise.model.fabrics import FLEET_FABRIC, Fabric
from slotwise.model.records.cleanups import Cleanup
from slotwise.model.records.consumers import Consumer, usage_of
from slotwise.model.records.providers import Provider, product_of
from slotwise.model.records.registry import Change, deleted, written
from slotwise.model.requests import ResourceKey
from slotwise.state.accelerator_requests import AcceleratorRequests
from slotwise.state.claim_lookups import RecordsWithClaimLookups
from slotwise.state.device import Holding
from slotwise.state.host import NO_HOST, HostState, build_host_state
from slotwise.state.index.host_index import HostIndex
from slotwise.state.index.snapshots import NO_SNAPSHOT, IndexSnapshot
from slotwise.state.interning import derived
from slotwise.state.project_reservations import ProjectReservations
from slotwise.state.stored_hosts import stored_hosts

HoldingsByHost = dict[str, list[Holding]]
ChangedHosts = list[
    tuple[HostState | None, HostState]
]  # Each host that a change altered, before and after it.


class _ProviderEffects(msgspec.Struct, gc=False):
    """What a change of providers or reports means for the hosts."""

    old_providers: list[Provider] = []
    """The providers that it replaces or deletes."""
    old_names_by_root: dict[str, str | None] = {}
    """The roots of the trees that it changes, each with the name that its host had, if there was one."""
    names_to_recheck: list[str] = []
    """The names of the hosts that may have come or gone."""


class DerivedState(NamedTuple):
    """What is slow to work out from a change. A fleet that follows another takes it over as it is."""

    hosts: HostIndex
    usage: dict[str, Counter[ResourceKey]]


class Fleet(RecordsWithClaimLookups):
    """The ledger's records, with the lookups that are derived from them."""

    accelerator_requests: AcceleratorRequests

    def __init__(self) -> None:
        super().__init__()
        self.accelerator_requests = AcceleratorRequests()
        self.generations: dict[str, int] = {}
        """The generation of each provider, by uuid."""
        self.provider_uuids_by_name: dict[str, str] = {}
        """The uuid of each provider, by name."""
        self.host_names: SortedSet[str] = SortedSet()
        """The names of all hosts, including those whose reports wait for Nova's provider."""
        self.hosts = HostIndex()
        self.project_reservations = ProjectReservations()
        self.usage: dict[str, Counter[ResourceKey]] = {}
        """What each project holds. Copies share the counters, so one is replaced and never altered."""
        self.tokens: dict[str, Token] = {}
        """The tokens, by the digests of their secrets."""

    @classmethod
    def load(cls, records: Change, snapshot: IndexSnapshot = NO_SNAPSHOT) -> "Fleet":
        """Return the fleet of a whole ledger's records and generations. A snapshot only saves time."""
        fleet, consumers = cls(), written(records.consumers)
        fleet.providers = {uuid: provider for uuid, provider in records.providers.items() if provider}
        fleet.provider_uuids_by_name = {provider.name: uuid for uuid, provider in fleet.providers.items()}
        fleet._update_records(replace(records, providers={}))
        hosts = stored_hosts(fleet.providers, fleet.holdings_by_host(consumers, written(records.cleanups)))
        fleet.hosts = HostIndex.from_snapshot(snapshot, hosts)
        fleet.hosts.levels = fleet.fabrics.get(FLEET_FABRIC, Fabric()).levels
        fleet.hosts.put(*[host for _, host in fleet._with_bookings([], fleet._booked_hosts_under(records))])
        fleet.host_names.update(hosts, fleet.reports)
        fleet._count_claims(sorted(consumers, key=attrgetter("project")), 1)
        return fleet

    def copy(self) -> "Fleet":
        duplicate = copy.copy(self)
        vars(duplicate).update((name, collection.copy()) for name, collection in vars(self).items())
        return duplicate

    def begin_copy(self) -> Callable[[], "Fleet"]:
        """Begin a copy, and return a function that does its slow half, which another thread may call."""
        without_claims = copy.copy(self)
        without_claims.claims = SortedDict()
        duplicate = without_claims.copy()

        def finish() -> Fleet:
            duplicate.claims.update(
                {(claim.project, claim.name): claim for claim in duplicate.consumers.values()}
            )
            return duplicate

        return finish

    def copy_derived_state(self) -> DerivedState:
        return DerivedState(self.hosts.copy(), self.usage.copy())

    def planning_snapshot(self) -> "Fleet":
        """Return a quick, partial copy, for long questions about hosts, claims and quotas.

        No change may be applied to it.
        """
        snapshot = Fleet()
        snapshot.hosts, snapshot.providers = self.hosts.copy(), self.providers.copy()
        snapshot.consumers, snapshot.cleanups = self.consumers.copy(), self.cleanups.copy()
        snapshot.queue, snapshot.keeper_priorities = self.queue.copy(), self.keeper_priorities.copy()
        snapshot.quotas, snapshot.usage = self.quotas.copy(), self.usage.copy()
        snapshot.calendar, snapshot.booked_claims = self.calendar.copy(), self.booked_claims.copy()
        snapshot.reservations, snapshot.windows = self.reservations.copy(), self.windows.copy()
        snapshot.project_reservations = self.project_reservations.copy()
        snapshot.drawing_claims = self.drawing_claims.copy()
        snapshot.end_times = self.end_times.copy()
        return snapshot

    def host_name(self, provider: str) -> str:
        """Return the name of the host that has the provider with this uuid."""
        return self.providers[self.providers[provider].root].name

    def host_of(self, provider: str) -> HostState:
        """Return the host that has the provider with this uuid."""
        return self.hosts[self.host_name(provider)]

    def consumers_on(self, providers: Iterable[str]) -> list[Consumer]:
        """Return the consumers that hold something on any of these providers."""
        return [self.consumers[uuid] for uuid in self._holder_uuids(providers) if uuid in self.consumers]

    def cleanups_on(self, providers: Iterable[str]) -> list[Cleanup]:
        return [self.cleanups[uuid] for uuid in self._holder_uuids(providers) if uuid in self.cleanups]

    def is_held(self, provider: str) -> bool:
        """Return whether a consumer or a cleanup holds anything on a provider."""
        return provider in self.providers and provider in _holders_by_provider(self.host_of(provider))

    def consumers_on_host(self, host: str) -> list[Consumer]:
        """Return the consumers that hold something on the host with this name, if there is one."""
        state = self.hosts.get(host)
        return self.consumers_on(state.providers) if state else []

    def holdings_by_host(
        self, consumers: Iterable[Consumer], cleanups: Iterable[Cleanup] = ()
    ) -> HoldingsByHost:
        """Return what some consumers and cleanups hold, by the names of the hosts."""
        by_root: HoldingsByHost = {}
        providers = self.providers
        for holding in _list_holdings(consumers, cleanups):
            by_root.setdefault(providers[holding.allocation.provider].root, []).append(holding)
        return {providers[root].name: holdings for root, holdings in by_root.items()}

    def apply(self, change: Change) -> ChangedHosts:
        """Apply a change, and return each host that it altered, before and after.

        What goes is counted before the providers change, and what comes after, so each finds its providers.
        """
        old_consumers = [self.consumers[uuid] for uuid in change.consumers if uuid in self.consumers]
        old_cleanups = [self.cleanups[uuid] for uuid in change.cleanups if uuid in self.cleanups]
        new_consumers, recounted = written(change.consumers), self.consumers_on_renamed_products(change)
        redated, rebooked_names = self._redated_claims(change), self._booked_hosts_under(change)
        leaving = old_consumers + [self.consumers[consumer.uuid] for consumer in redated]
        removed = self.holdings_by_host(leaving, old_cleanups) if leaving or old_cleanups else {}
        if old_consumers or recounted:
            self._count_claims(old_consumers + recounted, -1)
        effects = self._update_records(change)
        self._count_claims(new_consumers + recounted, 1)
        added = self.holdings_by_host(new_consumers + redated, written(change.cleanups))
        touched = self._rebuild_hosts(change, effects, removed, added) if effects.old_names_by_root else []
        rebuilt_names = {host.name for _, host in touched}
        for name in removed | added:
            if name not in rebuilt_names and (old := self.hosts.get(name)):
                without_removed = old.with_holdings_removed(removed.get(name, ()))
                touched.append((old, without_removed.with_holdings_added(added.get(name, ()))))
        if rebooked_names or self.calendar:
            touched = self._with_bookings(touched, rebooked_names | self._booked_hosts_under(change))
        self.hosts.put(*[host for _, host in touched])
        self._update_host_names(effects.names_to_recheck)
        if change.fabrics:
            self.hosts.levels = self.fabrics.get(FLEET_FABRIC, Fabric()).levels
        return touched

    def _redated_claims(self, change: Change) -> list[Consumer]:
        """Return the claims that keep their units but leave at another time, which holdings show."""
        return [
            claim
            for claim in change.progressed
            if claim.leaves_by != self.consumers[claim.uuid].leaves_by and claim.uuid not in change.consumers
        ]

    def _booked_hosts_under(self, change: Change) -> set[str]:
        """Return the hosts that are booked for the records that a change names, as they are now."""
        if not self.calendar:
            return set()
        return self.calendar.hosts_of([*change.reservations, *change.windows, *change.claims])

    def _with_bookings(self, touched: ChangedHosts, rebooked_names: set[str]) -> ChangedHosts:
        """Add the hosts whose bookings may have changed, and give every host the bookings that it now has."""
        only_rebooked = sorted(rebooked_names.difference(host.name for _, host in touched))
        touched = touched + [(host, host) for host in map(self.hosts.get, only_rebooked) if host]
        return [(old, host.with_bookings(self.calendar.on_host(host.name))) for old, host in touched]

    def follow(self, changes: Iterable[Change], derived_state: DerivedState) -> set[str]:
        """Apply changes that another fleet has applied already, and take over what it has derived from them.

        It returns the names of the hosts that the changes touched.
        """
        self.hosts, self.usage = derived_state
        touched_names: set[str] = set()
        for change in changes:
            touched_names |= self._host_names_under(change)
            names_to_recheck = self._update_records(change).names_to_recheck
            touched_names.update(self._host_names_under(change), names_to_recheck)
            self._update_host_names(names_to_recheck)
        return touched_names

    def _host_names_under(self, change: Change) -> set[str]:
        """Return the hosts of the consumers and cleanups that a change names, as this fleet has them now."""
        held = [self.cleanups[uuid].allocation for uuid in change.cleanups if uuid in self.cleanups]
        for uuid in change.consumers:
            if consumer := self.consumers.get(uuid):
                held += consumer.allocations
        providers = self.providers
        return {providers[providers[allocation.provider].root].name for allocation in held}

    def _holder_uuids(self, providers: Iterable[str]) -> Iterable[str]:
        return {
            uuid: None
            for provider in providers
            if provider in self.providers
            for uuid in _holders_by_provider(self.host_of(provider)).get(provider, ())
        }

    def consumers_on_renamed_products(self, change: Change) -> list[Consumer]:
        """Return the consumers that a change leaves alone, but whose devices it gives another product's name.

        A quota on a product follows the name that the device has now.
        """
        if not change.providers:
            return []
        renamed = (
            new.uuid
            for new in written(change.providers)
            if (old := self.providers.get(new.uuid)) and product_of(new) != product_of(old)
        )
        return [consumer for consumer in self.consumers_on(renamed) if consumer.uuid not in change.consumers]

    def _update_records(self, change: Change) -> _ProviderEffects:
        """Apply a change to the records and their lookups, but not to the hosts or the usage."""
        for uuid in change.consumers:
            if uuid in self.consumers:
                self._drop_consumer(uuid)
        effects = _ProviderEffects()
        if not change.touches_only_claims:
            effects = self._update_providers(change)
            self._update_tokens(change)
            self._update_addresses_of_cleanups(change)
            self._update_bookings(change)
            self._update_plain_records(change)
        for consumer in change.progressed:
            self._unindex_consumer(self.consumers[consumer.uuid])
        self._store_consumers([*change.progressed, *written(change.consumers)])
        self.generations.update(change.generations)
        return effects

    def _rebuild_hosts(
        self, change: Change, effects: _ProviderEffects, removed: HoldingsByHost, added: HoldingsByHost
    ) -> ChangedHosts:
        """Build afresh each host whose providers have changed, and remove those that have gone."""
        old_hosts = {
            root: self.hosts[name] for root, name in effects.old_names_by_root.items() if name is not None
        }
        trees = {
            root: dict(old_hosts[root].providers) if root in old_hosts else {}
            for root in effects.old_names_by_root
        }
        for provider in effects.old_providers:
            del trees[provider.root][provider.uuid]
        for provider in written(change.providers):
            trees[provider.root][provider.uuid] = provider
        # A provider may have moved to another of these trees, and its holdings go with it.
        staying: HoldingsByHost = {}
        removed_holders = {holding.consumer for holdings in removed.values() for holding in holdings}
        for holding in chain.from_iterable(host.holdings for host in old_hosts.values()):
            if holding.consumer not in removed_holders:
                staying.setdefault(self.host_name(holding.allocation.provider), []).append(holding)
        touched: ChangedHosts = []
        for root, tree in trees.items():
            if tree:
                holdings = staying.get(tree[root].name, []) + added.get(tree[root].name, [])
                # Hosts that come together are in the order of their names, so neighbours are often alike.
                similar = old_hosts.get(root) or (touched[-1][1] if touched else NO_HOST)
                touched.append((old_hosts.get(root), build_host_state(tree.values(), holdings, similar)))
        for name in {host.name for host in old_hosts.values()} - {host.name for _, host in touched}:
            self.hosts.remove(name)
        return touched

    def _update_host_names(self, names: Iterable[str]) -> None:
        for name in names:
            if name in self.reports or name in self.hosts:
                self.host_names.add(name)
            else:
                self.host_names.discard(name)

    def _count_claims(self, consumers: list[Consumer], sign: int) -> None:
        """Add consumers to the workload and their projects' usage if `sign` is 1, or else subtract them."""
        self.hosts.workload.count_claims(consumers, sign)
        for project, neighbours in groupby(consumers, attrgetter("project")):
            usage = Counter(self.usage.pop(project, None))
            shares = [share for consumer in neighbours for share in consumer.shares]
            for resource_key, amount in usage_of(shares, self.providers).items():
                if total := usage.pop(resource_key, 0) + sign * amount:
                    usage[resource_key] = total
            if usage:
                self.usage[project] = usage

    def _update_providers(self, change: Change) -> _ProviderEffects:
        """Write and delete providers, and return which hosts that bears on."""
        providers = written(change.providers)
        old_providers = [self.providers[uuid] for uuid in change.providers if uuid in self.providers]
        roots = dict.fromkeys([provider.root for provider in (*old_providers, *providers)])
        old_names_by_root = {root: self._name_if_root(root) for root in roots}
        for provider in old_providers:
            del self.provider_uuids_by_name[provider.name]
        for uuid in deleted(change.providers):
            del self.providers[uuid], self.generations[uuid]
        for provider in providers:
            self.providers[provider.uuid] = provider
            self.provider_uuids_by_name[provider.name] = provider.uuid
            self.generations.setdefault(provider.uuid, 0)
        names = (*old_names_by_root.values(), *map(self._name_if_root, roots), *change.reports)
        names_to_recheck = [name for name in names if name is not None]
        return _ProviderEffects(old_providers, old_names_by_root, names_to_recheck)

    def _name_if_root(self, uuid: str) -> str | None:
        provider = self.providers.get(uuid)
        return provider.name if provider and provider.root == uuid else None

    def _update_tokens(self, change: Change) -> None:
        for name, credential in change.credentials.items():
            if replaced := self.credentials.get(name):
                del self.tokens[replaced.digest]
            if credential:
                self.tokens[credential.digest] = credential.token

    def _update_addresses_of_cleanups(self, change: Change) -> None:
        for uuid, cleanup in change.cleanups.items():
            if replaced := self.cleanups.get(uuid):
                self.addresses.remove(replaced)
            if cleanup:
                self.addresses.add(cleanup)

    def _update_bookings(self, change: Change) -> None:
        for uuid, record in (change.reservations | change.windows).items():
            self.calendar.book(uuid, record.bookings if record else {})
        replaced = [self.reservations[uuid] for uuid in change.reservations if uuid in self.reservations]
        self.project_reservations.update(replaced, written(change.reservations))

    def _update_plain_records(self, change: Change) -> None:
        """Write and delete the records of every kind but providers and consumers, which need more work."""
        for kind, writes in change.writes_by_kind():
            if kind.name in ("providers", "consumers"):
                continue
            records = getattr(self, kind.name)
            for key, record in writes.items():
                if record is None:
                    records.pop(key, None)
                else:
                    records[key] = record


@derived
def _holders_by_provider(host: HostState) -> dict[str, list[str]]:
    """Return the uuids of the consumers and cleanups on each of a host's providers that is held."""
    holders: dict[str, list[str]] = {}
    for holding in host.holdings:
        holders.setdefault(holding.allocation.provider, []).append(holding.consumer)
    return holders


def _list_holdings(consumers: Iterable[Consumer], cleanups: Iterable[Cleanup]) -> list[Holding]:
    holdings = [
        Holding(consumer.uuid, allocation, False, until, reservation)
        for consumer in consumers
        for until, reservation in [(consumer.leaves_by, consumer.lifetime.reservation)]
        for share in consumer.shares
        for allocation in share
    ]
    return holdings + [
        Holding(cleanup.uuid, cleanup.allocation, True, SOON, cleanup.reservation)
        if cleanup.state == "cleaning"
        else Holding(cleanup.uuid, cleanup.allocation, given_up=True)
        for cleanup in cleanups
    ]

"""The records, and the one function that changes them."""

import copy
from collections.abc import Iterable

from sortedcontainers import SortedDict, SortedSet

from slotwise.fleet.index import HostIndex
from slotwise.model.hosts import Host
from slotwise.model.records import Change, Consumer, Provider, Term
from slotwise.solver.devices import Holding
from slotwise.solver.state import HostState, host_state

Touched = list[tuple[HostState | None, HostState]]  # hosts before and after a change


class Fleet:
    def __init__(self) -> None:
        self.providers: dict[str, Provider] = {}
        self.provider_names: dict[str, str] = {}
        self.generations: dict[str, int] = {}
        self.consumers: dict[str, Consumer] = {}
        self.claims: SortedDict[tuple[str, str], Consumer] = SortedDict()  # by project and name
        self.terms: dict[Term, None] = {}
        self.reports: dict[str, Host] = {}
        self.host_names: SortedSet[str] = SortedSet()  # with those that wait for Nova
        self.hosts = HostIndex()
        self._holders: dict[str, dict[str, None]] = {}  # the consumers on each provider

    def copy(self) -> "Fleet":
        other = copy.copy(self)
        vars(other).update((name, part.copy()) for name, part in vars(self).items())
        other._holders = {provider: holders.copy() for provider, holders in self._holders.items()}
        return other

    def host_of(self, provider: str) -> HostState:
        return self.hosts[self._host_name(provider)]

    def holders(self, providers: Iterable[str]) -> list[Consumer]:
        uuids = dict.fromkeys(uuid for provider in providers for uuid in self._holders.get(provider, ()))
        return [self.consumers[uuid] for uuid in uuids]

    def is_held(self, provider: str) -> bool:
        return provider in self._holders

    def tenants(self, host: str) -> list[Consumer]:
        return self.holders(found.providers if (found := self.hosts.get(host)) else ())

    def holdings(self, consumers: Iterable[Consumer]) -> dict[str, list[Holding]]:
        """By host."""
        found: dict[str, list[Holding]] = {}
        for consumer in consumers:
            for own in consumer.allocations:
                found.setdefault(self._host_name(own.provider), []).append(Holding(consumer.uuid, own))
        return found

    def apply(self, change: Change) -> Touched:
        replaced = [new.uuid for new in change.consumers if new.uuid in self.consumers]
        left = self.holdings(self._drop_consumers([*change.dropped_consumers, *replaced]))
        before, trees = self._change_providers(change)
        joined = self.holdings(self._add_consumers(change.consumers))
        self.generations.update(change.generations)
        self._change_the_rest(change)

        touched: Touched = [(before.get(root), self._rebuilt(tree)) for root, tree in trees.items() if tree]
        renewed = {host.name for _, host in touched}
        for name in {host.name for host in before.values()} - renewed:
            self.hosts.remove(name)
        for name in {**left, **joined}:
            if name not in renewed and (old := self.hosts.get(name)):
                touched.append((old, old.minus(left.get(name, ())).plus(joined.get(name, ()))))
        for _, host in touched:
            self.hosts.put(host)
        names = [host.name for host in before.values()] + [report.name for report in change.reports]
        for name in (*names, *renewed, *change.dropped_reports):
            listed = name in self.reports or self.hosts.get(name)
            (self.host_names.add if listed else self.host_names.discard)(name)
        return touched

    def _host_name(self, provider: str) -> str:
        return self.providers[self.providers[provider].root].name

    def _drop_consumers(self, uuids: Iterable[str]) -> list[Consumer]:
        dropped = list(map(self.consumers.pop, uuids))
        for consumer in dropped:
            del self.claims[consumer.project, consumer.name]
            for provider in {own.provider for own in consumer.allocations}:
                del self._holders[provider][consumer.uuid]
                if not self._holders[provider]:
                    del self._holders[provider]
        return dropped

    def _add_consumers(self, consumers: tuple[Consumer, ...]) -> tuple[Consumer, ...]:
        for consumer in consumers:
            self.consumers[consumer.uuid] = self.claims[consumer.project, consumer.name] = consumer
            for own in consumer.allocations:
                self._holders.setdefault(own.provider, {})[consumer.uuid] = None
        return consumers

    def _change_providers(
        self, change: Change
    ) -> tuple[dict[str, HostState], dict[str, dict[str, Provider]]]:
        """By root: the hosts that the change touches as they were, and their trees as they now are."""
        uuids = (*change.dropped_providers, *(provider.uuid for provider in change.providers))
        old = [self.providers[uuid] for uuid in uuids if uuid in self.providers]
        roots = dict.fromkeys(provider.root for provider in (*old, *change.providers))
        before = {r: self.host_of(r) for r in roots if r in self.providers and self.providers[r].root == r}
        trees = {root: dict(before[root].providers) if root in before else {} for root in roots}
        for provider in old:
            del trees[provider.root][provider.uuid], self.provider_names[provider.name]
        for uuid in change.dropped_providers:
            del self.providers[uuid], self.generations[uuid]
        for provider in change.providers:
            self.providers[provider.uuid] = trees[provider.root][provider.uuid] = provider
            self.provider_names[provider.name] = provider.uuid
            self.generations.setdefault(provider.uuid, 0)
        return before, trees

    def _change_the_rest(self, change: Change) -> None:
        for term in change.dropped_terms:
            del self.terms[term]
        self.terms.update(dict.fromkeys(change.terms))
        for name in change.dropped_reports:
            del self.reports[name]
        self.reports.update((host.name, host) for host in change.reports)

    def _rebuilt(self, tree: dict[str, Provider]) -> HostState:
        holders = self.holders(tree)
        held = [
            Holding(holder.uuid, own)
            for holder in holders
            for own in holder.allocations
            if own.provider in tree
        ]
        return host_state(tree.values(), held)

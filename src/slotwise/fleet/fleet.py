"""The records, and the one function that changes them."""

from collections.abc import Iterable

from sortedcontainers import SortedDict, SortedList

from slotwise.fleet.index import HostIndex
from slotwise.model.records import Change, Consumer, Provider, Share
from slotwise.solver.state import Holding, host_state


class Fleet:
    def __init__(self) -> None:
        self.providers: dict[str, Provider] = {}
        self.consumers: dict[str, Consumer] = {}
        self.claims: SortedDict[tuple[str, str], Consumer] = SortedDict()  # by project and name
        self.host_names: SortedList[str] = SortedList()
        self.hosts = HostIndex()
        self._tenants: dict[str, dict[str, None]] = {}  # the consumers on each host, in order

    def copy(self) -> "Fleet":
        other = Fleet()
        other.providers, other.consumers = self.providers.copy(), self.consumers.copy()
        other.claims, other.host_names = self.claims.copy(), self.host_names.copy()
        other.hosts = self.hosts.copy()
        other._tenants = {host: tenants.copy() for host, tenants in self._tenants.items()}
        return other

    def tenants(self, host: str) -> list[Consumer]:
        return [self.consumers[uuid] for uuid in self._tenants.get(host, ())]

    def apply(self, change: Change) -> None:
        replaced = [new.uuid for new in change.consumers if new.uuid in self.consumers]
        left = self._drop_consumers([*change.dropped_consumers, *replaced])
        joined = self._add_consumers(change.consumers)
        trees = self._change_providers(change)
        for name in {**left, **joined}:
            if name not in trees:
                self.hosts.put(self.hosts[name].minus(left.get(name, ())).plus(joined.get(name, ())))
        for name, tree in trees.items():
            if not tree:
                self.hosts.remove(name)
                self.host_names.remove(name)
                continue
            if self.hosts.get(name) is None:
                self.host_names.add(name)
            held = [
                holding
                for tenant in self.tenants(name)
                for holding in holdings(tenant.uuid, [s for s in tenant.shares if s.host == name])[name]
            ]
            self.hosts.put(host_state(tree.values(), held))

    def _drop_consumers(self, uuids: Iterable[str]) -> dict[str, list[Holding]]:
        left: dict[str, list[Holding]] = {}
        for consumer in map(self.consumers.pop, uuids):
            del self.claims[consumer.project, consumer.name]
            for name, own in holdings(consumer.uuid, consumer.shares).items():
                left.setdefault(name, []).extend(own)
                del self._tenants[name][consumer.uuid]
                if not self._tenants[name]:
                    del self._tenants[name]
        return left

    def _add_consumers(self, consumers: Iterable[Consumer]) -> dict[str, list[Holding]]:
        joined: dict[str, list[Holding]] = {}
        for consumer in consumers:
            self.consumers[consumer.uuid] = self.claims[consumer.project, consumer.name] = consumer
            for name, own in holdings(consumer.uuid, consumer.shares).items():
                joined.setdefault(name, []).extend(own)
                self._tenants.setdefault(name, {})[consumer.uuid] = None
        return joined

    def _change_providers(self, change: Change) -> dict[str, dict[str, Provider]]:
        """The trees that the change touches, by host, as they now are."""
        trees: dict[str, dict[str, Provider]] = {}

        def tree_of(provider: Provider) -> dict[str, Provider]:
            name = self.providers[provider.root].name
            if name not in trees:
                host = self.hosts.get(name)
                trees[name] = dict(host.providers) if host else {}
            return trees[name]

        self.providers.update((provider.uuid, provider) for provider in change.providers)
        for provider in change.providers:
            tree_of(provider)[provider.uuid] = provider
        for uuid in change.dropped_providers:
            del tree_of(self.providers[uuid])[uuid]
        for uuid in change.dropped_providers:
            del self.providers[uuid]
        return trees


def holdings(consumer: str, shares: Iterable[Share]) -> dict[str, list[Holding]]:
    """By host."""
    found: dict[str, list[Holding]] = {}
    for share in shares:
        found.setdefault(share.host, []).extend(Holding(consumer, own) for own in share.allocations)
    return found

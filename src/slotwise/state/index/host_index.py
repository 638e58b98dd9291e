"""Holds every host, with the bitmaps that let a decision skip the hosts that cannot matter.

Even a glance at each of 10,000 hosts costs far more than a decision may. So each host has a *position*, and a
set of hosts is a Python integer with the bits at their positions set. One `&` then filters the whole fleet.

- A *fact*, such as a trait, has the set of the hosts of which it is true.
- A *quantity*, such as free GPUs, has one set for each binary digit. "At least n" takes one `&` or `|` for
  each digit. Quantities are upper bounds, so a filter may keep a host that does not fit, but loses none.
- An order of preference is a list of sets. `walk` sorts by them lazily, so only the hosts that are tried are
  visited.

`index_keys` says which facts and quantities there are. When a host changes, only the bits that differ flip.
After a restart the bitmaps come from a snapshot, and each host is built when it is first visited.

For example, hosts a, b and c are at positions 0, 1 and 2, and have 1, 2 and 3 free GPUs:

>>> from slotwise.model.hosts import Device, Host, Offer
>>> from slotwise.model.provider_trees import provider_tree
>>> from slotwise.state.host import build_host_state
>>> index = HostIndex()
>>> for name, count in {"a": 1, "b": 2, "c": 3}.items():
...     gpus = tuple(Device(f"gpu{number}", (Offer("PGPU"),)) for number in range(count))
...     index.put(build_host_state(provider_tree(Host(name, devices=gpus), name)))

The twos digit is set for b and c, and the ones digit for a and c. Position 0 is the rightmost bit:

>>> free_gpus = ("PGPU", None, index_keys.ON_HOST)
>>> [f"{hosts:03b}" for hosts in index.quantities.digits(free_gpus)]
['110', '101']

So b and c have at least 2. Putting off the hosts that lack a digit, the highest first, walks the emptier one
first:

>>> enough = index.quantities.at_least(free_gpus, 2)
>>> f"{enough:03b}", [host.name for host in index.in_order(enough, index.most_first(free_gpus))]
('110', ['c', 'b'])
"""

import copy
import heapq
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from itertools import compress, count
from operator import is_not
from typing import Any, NamedTuple, cast

from slotwise.model.fabrics import Levels
from slotwise.model.yield_points import with_yield_points
from slotwise.state.bitsets import lowest, many_members, mask_of, members
from slotwise.state.demand_forecast import DeviceModels, Forecast
from slotwise.state.host import NO_HOST, HostState
from slotwise.state.index import index_keys
from slotwise.state.index.bitmaps import FactBitmaps, QuantityBitmaps
from slotwise.state.index.domain_trees import FabricDomain, build_domain_tree
from slotwise.state.index.free_entries import HostDifference
from slotwise.state.index.host_entries import all_quantities, difference, fact_groups, shape_digest
from slotwise.state.index.snapshots import IndexSnapshot
from slotwise.state.stored_hosts import StoredHost, digest_of
from slotwise.state.workload_histogram import WorkloadHistogram

_MANY_HOSTS = 100
_DOMAIN_TREES_KEPT = 8
_JOURNAL_LENGTH = 256


class _JournalEntry(NamedTuple):
    """The position that was last replaced. Copies share their history, which tells how they differ."""

    position: int
    previous: "_JournalEntry | None"
    length: int


class HostIndex:
    """The state of every host, by name and by position, with the bitmaps over them."""

    def __init__(self) -> None:
        self.all_hosts = 0
        """The set of all hosts."""
        self.quantities = QuantityBitmaps()
        self.facts = FactBitmaps()
        self.workload = WorkloadHistogram()
        self.levels: Levels = ()
        """The levels of the fleet's fabric."""
        self._hosts: list[HostState | StoredHost] = []  # By position.
        # Copies share these two until a host comes, goes or changes its shape.
        self._positions: dict[str, int] = {}
        self._vacant_positions: list[int] = []  # A heap.
        self._is_shared = False
        self._journal = _JournalEntry(0, None, 0)
        self.recent_views: list[Any] = []
        """The cache of `term_views`, which all copies share."""
        self._forecast: Forecast | None = None
        self._name_order: list[int] | None = None
        self._domain_trees: dict[
            Levels, FabricDomain
        ] = {}  # Copies share it until a host's attributes change.

    def copy(self) -> "HostIndex":
        """Return a copy that another thread may read. It is cheap, because hosts are immutable."""
        self._is_shared = True
        duplicate = copy.copy(self)
        duplicate.quantities, duplicate.facts = self.quantities.copy(), self.facts.copy()
        duplicate.workload, duplicate._hosts = self.workload.copy(), self._hosts.copy()
        return duplicate

    @classmethod
    def from_snapshot(cls, snapshot: IndexSnapshot, hosts: Mapping[str, StoredHost]) -> "HostIndex":
        """Return an index of these hosts. It builds only those that are not as the snapshot has them."""
        index = cls()
        for position, (name, digest) in enumerate(snapshot.hosts):
            if (host := hosts.get(name)) and host.digest == digest:
                index._positions[name] = position
                index._hosts.append(host)
            else:
                index._vacant_positions.append(position)
                index._hosts.append(NO_HOST)
        index.all_hosts = mask_of(index._positions.values())
        index.quantities = QuantityBitmaps.unpack(snapshot.quantities, index.all_hosts)
        index.facts = FactBitmaps.unpack(snapshot.facts, index.all_hosts)
        index.put(*[host.state for name, host in hosts.items() if name not in index._positions])
        return index

    def snapshot(self) -> IndexSnapshot:
        return IndexSnapshot(self.host_digests(), self.quantities.pack(), self.facts.pack())

    def host_digests(self) -> list[tuple[str, bytes]]:
        """Return the name and the digest of the host at each position, without building any."""
        return [
            (host.name, host.digest if isinstance(host, StoredHost) else digest_of(host))
            for host in with_yield_points(self._hosts)
        ]

    def __contains__(self, name: str) -> bool:
        return name in self._positions

    def get(self, name: str) -> HostState | None:
        return self[name] if name in self._positions else None

    def __getitem__(self, name: str) -> HostState:
        return self._host_at(self._positions[name])

    def mask_of_host(self, host: HostState) -> int:
        """Return the set that has only this host."""
        return 1 << self._positions[host.name]

    def mask_of_names(self, names: Iterable[str]) -> int:
        """Return the set of the hosts with these names, without any that have gone."""
        return mask_of(self._positions[name] for name in names if name in self._positions)

    def has_positions_of(self, other: "HostIndex") -> bool:
        """Return whether no host has come, gone or changed its shape since one was copied from the other."""
        return self._positions is other._positions

    def hosts_changed_since(self, earlier: "HostIndex") -> int:
        """Return at least the hosts whose states differ from those in an index with the same positions."""
        changed, entry = 0, self._journal
        while entry is not earlier._journal and entry.previous:
            changed, entry = changed | 1 << entry.position, entry.previous
        if entry is earlier._journal:
            return changed
        return mask_of(compress(count(), map(is_not, self._hosts, earlier._hosts)))

    def put(self, *hosts: HostState) -> None:
        """Add each of some hosts, or replace the state of the one with its name. Their names must differ."""
        new_hosts = []
        hosts_by_difference: dict[HostDifference, int] = {}  # Those that change alike flip together.
        for host in hosts:
            if (position := self._positions.get(host.name)) is None:
                new_hosts.append(host)
            else:
                changes = self._replace(position, host)
                hosts_by_difference[changes] = hosts_by_difference.get(changes, 0) | 1 << position
        for changes, alike_hosts in hosts_by_difference.items():
            self._flip(changes, alike_hosts)
        if new_hosts:
            self._add_hosts(new_hosts)

    def _add_hosts(self, hosts: Iterable[HostState]) -> None:
        """Add hosts that it does not have. Each bitmap changes once, however many of them it concerns."""
        positions_by_group: defaultdict[frozenset[index_keys.Fact], list[int]] = defaultdict(list)
        positions_by_amount: defaultdict[tuple[Hashable, int], list[int]] = defaultdict(list)
        for host in hosts:
            position = self._assign_position(host.name)
            self._hosts[position] = host
            for group in fact_groups(host):
                positions_by_group[group].append(position)
            for key_and_amount in all_quantities(host).items():
                positions_by_amount[key_and_amount].append(position)
        positions_by_fact: defaultdict[index_keys.Fact, set[int]] = defaultdict(set)
        for group, positions in positions_by_group.items():
            for fact in group:
                positions_by_fact[fact].update(positions)
        for fact, hosts_with_fact in positions_by_fact.items():
            self.facts.flip([fact], mask_of(hosts_with_fact))
        for key_and_amount, positions in positions_by_amount.items():
            self.quantities.flip([key_and_amount], mask_of(positions))

    def remove(self, name: str) -> None:
        self._unshare()
        position = self._positions.pop(name)
        self._flip(self._replace(position, NO_HOST), 1 << position)
        self.all_hosts ^= 1 << position
        self.quantities.flip([(index_keys.NAME, _name_as_number(name))], 1 << position)
        self._name_order = None
        heapq.heappush(self._vacant_positions, position)

    def walk(self, hosts: int, later: Sequence[int] = ()) -> Iterator[HostState]:
        """Yield some hosts, sorted lazily by a list of sets.

        The hosts in the first set of `later` come after those that are not in it. The next set breaks ties
        in the same way, and so on.
        """
        postponed = (
            [(hosts, 0)] if hosts else []
        )  # Each has the index of the first set that it is not sorted by.
        while postponed:
            tied, first_unused = postponed.pop()
            size = tied.bit_count()
            for depth in range(first_unused, len(later)):
                if size == 1:
                    break
                behind = tied & later[depth]
                if behind and behind != tied:
                    postponed.append((behind, depth + 1))
                    tied ^= behind
                    size = tied.bit_count()
            yield from map(self._host_at, many_members(tied) if size > _MANY_HOSTS else members(tied))

    def in_order(self, hosts: int, later: Sequence[int] = ()) -> Iterator[HostState]:
        """Walk some hosts, and break the last ties by the length of the name and then by the name.

        A decision walks so, because positions depend on the order in which a server learnt of the hosts.
        """
        if self._name_order is None:
            name_digits = self.quantities.digits(index_keys.NAME)
            self._name_order = [digit for digit in name_digits if digit not in (0, self.all_hosts)]
        return self.walk(hosts, [*later, *self._name_order])

    def most_first(self, key: Hashable) -> list[int]:
        """Return the sets by which `walk` puts off the hosts that have less of a quantity."""
        return [self.all_hosts ^ digit for digit in self.quantities.digits(key)]

    def domain_tree(self, levels: Levels) -> FabricDomain:
        """Return the whole fleet as a domain, with those of each level below it."""
        if (tree := self._domain_trees.get(levels)) is None:
            if len(self._domain_trees) >= _DOMAIN_TREES_KEPT:
                self._domain_trees.clear()
            hosts_by_position = [*map(self._host_at, range(len(self._hosts)))]
            tree = self._domain_trees[levels] = build_domain_tree(hosts_by_position, levels)
        return tree

    def hosts_shaped_like(self, host: HostState) -> int:
        return self.facts.hosts(index_keys.SHAPE, shape_digest(host.shape))

    def hosts_open_to(self, project: str | None) -> int:
        """Return the hosts that are dedicated to a project, and those that are dedicated to none."""
        return self.all_hosts ^ self.dedicated_hosts | self.facts.hosts(index_keys.DEDICATED, project)

    @property
    def dedicated_hosts(self) -> int:
        return self.facts.hosts(index_keys.DEDICATED, True)

    @property
    def booked_hosts(self) -> int:
        return self.facts.hosts(index_keys.BOOKED, True)

    @property
    def sick_hosts(self) -> int:
        """The set of the hosts that have a sick or a missing device."""
        return self.facts.hosts(index_keys.SICK, True)

    @property
    def max_numa_nodes(self) -> int:
        """The number of NUMA nodes of the host that has most. A host without any counts as one node."""
        return max(cast("Iterator[int]", self.facts.values(index_keys.NUMA_NODE_COUNT)), default=1)

    @property
    def forecast(self) -> Forecast:
        """The forecast, which is renewed once the rounded workload or the fleet's models have changed."""
        forecast, bins = self._forecast, self.workload.rounded
        if forecast is None or forecast.bins is not bins:
            models = forecast.models if forecast else self._device_models()
            forecast = self._forecast = Forecast(bins, models)
        return forecast

    def _host_at(self, position: int) -> HostState:
        host = self._hosts[position]
        if isinstance(host, StoredHost):
            host = self._hosts[position] = host.state
        return host

    def _assign_position(self, name: str) -> int:
        """Give a new host the lowest vacant position, or one at the end."""
        self._unshare()
        if not self._vacant_positions:
            self._vacant_positions.append(len(self._hosts))
            self._hosts.append(NO_HOST)
        position = self._positions[name] = heapq.heappop(self._vacant_positions)
        self.all_hosts |= 1 << position
        self.quantities.flip([(index_keys.NAME, _name_as_number(name))], 1 << position)
        self._name_order, self._domain_trees, self._forecast = None, {}, None
        return position

    def _unshare(self) -> None:
        if self._is_shared:
            self._positions, self._vacant_positions = self._positions.copy(), self._vacant_positions.copy()
            self._is_shared = False

    def _replace(self, position: int, new: HostState) -> HostDifference:
        """Replace the state at one position, and return the bits that the caller must flip for that."""
        old, self._hosts[position] = self._host_at(position), new
        previous = self._journal if self._journal.length < _JOURNAL_LENGTH else None
        self._journal = _JournalEntry(position, previous, previous.length + 1 if previous else 0)
        if old.attributes is not new.attributes and old.attributes != new.attributes:
            self._domain_trees = {}
        if old.shape is not new.shape:
            self._unshare()
            self._forecast = None
        return difference(old, new)

    def _flip(self, changes: HostDifference, hosts: int) -> None:
        self.quantities.flip(changes.digits, hosts)
        self.facts.flip(changes.facts, hosts)

    def _device_models(self) -> DeviceModels:
        samples, device_counts = {}, {}
        for model in cast("Iterator[str]", self.facts.values(index_keys.MODEL)):
            host = self._host_at(lowest(self.facts.hosts(index_keys.MODEL, model)))
            samples[model] = next(device for device in host.devices if device.shape.model == model)
            device_counts[model] = self.quantities.total((index_keys.DEVICE_COUNT, model), self.all_hosts)
        return DeviceModels(samples, device_counts)


def _name_as_number(name: str) -> int:
    return int.from_bytes(name.encode(errors="surrogatepass"))

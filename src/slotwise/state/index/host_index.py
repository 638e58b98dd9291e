"""Holds every host, with the bitmaps that let a decision skip the hosts that cannot matter.

Even a glance at each of 10,000 hosts costs far more than a decision may. So each host has a *position*, and a
set of hosts is a Python integer with the bits at their positions set. One `&` then filters the whole fleet.

- A *fact*, such as a trait, has the set of the hosts of which it is true.
- A *quantity*, such as free GPUs, has one set for each binary digit. "At least n" takes one `&` or `|` for
  each digit. Quantities are upper bounds, so a filter may keep a host that does not fit, but loses none.
- An order of preference is a list of sets. `walk` sorts by them lazily, so only the hosts that are tried are
  visited.

`index_keys` says which facts and quantities there are. When a host changes, only the bits that differ flip.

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
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from itertools import compress, count
from operator import is_not
from typing import Any, NamedTuple, cast

from slotwise.model.fabrics import Levels
from slotwise.state.bitsets import many_members, mask_of, members
from slotwise.state.demand_forecast import DeviceModels, Forecast
from slotwise.state.device import DeviceState
from slotwise.state.host import NO_HOST, HostState
from slotwise.state.index import index_keys
from slotwise.state.index.bitmaps import FactBitmaps, QuantityBitmaps
from slotwise.state.index.domain_trees import FabricDomain, build_domain_tree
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
        self._hosts: list[HostState] = []  # By position.
        # Copies share these four until a host comes, goes or changes its shape.
        self._positions: dict[str, int] = {}
        self._vacant_positions: list[int] = []  # A heap.
        self._device_counts: Counter[str] = Counter()  # By model, as are the samples.
        self._sample_devices: dict[str, DeviceState] = {}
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

    def get(self, name: str) -> HostState | None:
        return self[name] if name in self._positions else None

    def __getitem__(self, name: str) -> HostState:
        return self._hosts[self._positions[name]]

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
        for host in hosts:
            if (position := self._positions.get(host.name)) is None:
                new_hosts.append(host)
            else:
                self._reindex(position, self._hosts[position], host)
                self._hosts[position] = host
                previous = self._journal if self._journal.length < _JOURNAL_LENGTH else None
                self._journal = _JournalEntry(position, previous, previous.length + 1 if previous else 0)
        if new_hosts:
            self._add_hosts(new_hosts)

    def _add_hosts(self, hosts: Iterable[HostState]) -> None:
        """Add hosts that it does not have. Each bitmap changes once, however many of them it concerns."""
        positions_by_group: defaultdict[frozenset[index_keys.Fact], list[int]] = defaultdict(list)
        positions_by_amount: defaultdict[tuple[Hashable, int], list[int]] = defaultdict(list)
        for host in hosts:
            position = self._assign_position(host.name)
            self._hosts[position] = host
            for group in index_keys.fact_groups(host):
                positions_by_group[group].append(position)
            for key_and_amount in index_keys.all_quantities(host).items():
                positions_by_amount[key_and_amount].append(position)
            self._recount_models(NO_HOST, host)
        positions_by_fact: defaultdict[index_keys.Fact, set[int]] = defaultdict(set)
        for group, positions in positions_by_group.items():
            for fact in group:
                positions_by_fact[fact].update(positions)
        for (family, value), hosts_with_fact in positions_by_fact.items():
            self.facts.add(family, value, hosts_with_fact)
        for (key, amount), positions in positions_by_amount.items():
            self.quantities.change(key, mask_of(positions), 0, amount)

    def remove(self, name: str) -> None:
        self._unshare()
        position = self._positions.pop(name)
        self._reindex(position, self._hosts[position], NO_HOST)
        self._hosts[position] = NO_HOST
        self.all_hosts ^= 1 << position
        self.quantities.change(index_keys.NAME, 1 << position, _name_as_number(name), 0)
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
            yield from map(
                self._hosts.__getitem__, many_members(tied) if size > _MANY_HOSTS else members(tied)
            )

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
            tree = self._domain_trees[levels] = build_domain_tree(self._hosts, levels)
        return tree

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
            models = forecast.models if forecast else DeviceModels(self._sample_devices, self._device_counts)
            forecast = self._forecast = Forecast(bins, models)
        return forecast

    def _assign_position(self, name: str) -> int:
        """Give a new host the lowest vacant position, or one at the end."""
        self._unshare()
        if not self._vacant_positions:
            self._vacant_positions.append(len(self._hosts))
            self._hosts.append(NO_HOST)
        position = self._positions[name] = heapq.heappop(self._vacant_positions)
        self.all_hosts |= 1 << position
        self.quantities.change(index_keys.NAME, 1 << position, 0, _name_as_number(name))
        self._name_order, self._domain_trees = None, {}
        return position

    def _unshare(self) -> None:
        if self._is_shared:
            self._positions, self._vacant_positions = self._positions.copy(), self._vacant_positions.copy()
            self._device_counts, self._sample_devices = (
                self._device_counts.copy(),
                self._sample_devices.copy(),
            )
            self._is_shared = False

    def _reindex(self, position: int, old: HostState, new: HostState) -> None:
        """Flip the bits at one position in which two states of a host differ."""
        old_amounts, new_amounts, flipped_facts = index_keys.difference(old, new)
        host_bit = 1 << position
        for key, amount in new_amounts.items():
            old_amount = old_amounts.pop(key, 0)
            if old_amount != amount:
                self.quantities.change(key, host_bit, old_amount, amount)
        for key, old_amount in old_amounts.items():
            self.quantities.change(key, host_bit, old_amount, 0)
        for family, value in flipped_facts:
            self.facts.flip(family, value, position)
        if old.attributes is not new.attributes and old.attributes != new.attributes:
            self._domain_trees = {}
        if old.shape is not new.shape:
            self._recount_models(old, new)

    def _recount_models(self, old: HostState, new: HostState) -> None:
        self._unshare()
        for device in new.devices:
            if device.offers:
                self._device_counts[device.shape.model] += 1
                self._sample_devices[device.shape.model] = device
        for device in old.devices:
            if device.offers:
                model = device.shape.model
                self._device_counts[model] -= 1
                if not self._device_counts[model]:
                    del self._device_counts[model], self._sample_devices[model]
        self._forecast = None


def _name_as_number(name: str) -> int:
    return int.from_bytes(name.encode(errors="surrogatepass"))

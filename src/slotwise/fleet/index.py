"""Every host, with the sets that let a decision skip those that cannot matter."""

import copy
import heapq
import math
from collections import Counter
from collections.abc import Iterator, Sequence

from slotwise.fleet import profile
from slotwise.fleet.columns import Facts, Quantities
from slotwise.fleet.mix import Mix
from slotwise.solver.bits import members
from slotwise.solver.sources import Worth
from slotwise.solver.state import HostState


class HostIndex:
    def __init__(self) -> None:
        self.everyone = 0
        self.most_nodes = 1
        self.quantities = Quantities()
        self.facts = Facts()
        self.mix = Mix()
        self._hosts: dict[int, HostState] = {}
        self._positions: dict[str, int] = {}
        self._vacant: list[int] = []
        self._models: Counter[str] = Counter()
        self._worth: Worth | None = None

    def copy(self) -> "HostIndex":
        """Hosts are immutable, so a copy is cheap and safe to read in another thread."""
        other = copy.copy(self)
        other.quantities, other.facts, other.mix = self.quantities.copy(), self.facts.copy(), self.mix.copy()
        other._hosts, other._positions = self._hosts.copy(), self._positions.copy()
        other._vacant, other._models = self._vacant.copy(), self._models.copy()
        return other

    def get(self, name: str) -> HostState | None:
        return self[name] if name in self._positions else None

    def __getitem__(self, name: str) -> HostState:
        return self._hosts[self._positions[name]]

    def bit(self, host: HostState) -> int:
        return 1 << self._positions[host.name]

    def put(self, host: HostState) -> None:
        if host.name not in self._positions:
            self._positions[host.name] = heapq.heappop(self._vacant) if self._vacant else len(self._hosts)
            self.everyone |= self.bit(host)
        position = self._positions[host.name]
        self._reindex(position, self._hosts.get(position, _NOTHING), host)
        self._hosts[position] = host
        self.most_nodes = max(self.most_nodes, len(host.nodes))

    def remove(self, name: str) -> None:
        position = self._positions.pop(name)
        self._reindex(position, self._hosts.pop(position), _NOTHING)
        self.everyone ^= 1 << position
        heapq.heappush(self._vacant, position)

    def walk(self, hosts: int, later: Sequence[int] = ()) -> Iterator[HostState]:
        """`hosts`, lazily sorted: those in the first set of `later` come last, and so on among equals."""
        stack = [(hosts, 0)]
        while stack:
            hosts, start = stack.pop()
            for depth in range(start, len(later)):
                if (behind := hosts & later[depth]) and behind != hosts:
                    stack.append((behind, depth + 1))
                    hosts ^= behind
            yield from map(self._hosts.__getitem__, members(hosts))

    @property
    def worth(self) -> Worth:
        """The scarce models of device, the scarcest first. Each halving in number adds a quarter."""
        if self._worth is None:
            commonest = max(self._models.values(), default=0)
            scarce = sorted(self._models.items(), key=lambda item: item[::-1])
            self._worth = {m: 1 + math.log2(commonest // n) / 4 for m, n in scarce if commonest >= 2 * n}
        return self._worth

    def _reindex(self, position: int, old: HostState, new: HostState) -> None:
        before, after = profile.quantities(old), profile.quantities(new)
        for key in before.keys() | after.keys():
            if before.get(key, 0) != after.get(key, 0):
                self.quantities.change(key, position, before.get(key, 0), after.get(key, 0))
        flips = set(profile.free_facts(old)).symmetric_difference(profile.free_facts(new))
        if old.providers is not new.providers:
            flips |= profile.fixed_facts(old) ^ profile.fixed_facts(new)
            self._models.update(device.model for device in new.devices if device.offers)
            self._models -= Counter(device.model for device in old.devices if device.offers)
            self._worth = None
        for family, value in flips:
            self.facts.flip(family, value, position)


_NOTHING = HostState(name="", root="")

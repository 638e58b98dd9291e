"""Whether reported devices can give several things at once. Counts cannot tell; the solver's packer can."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence

from slotwise.fleet.trees import Node
from slotwise.model.records import mode_of
from slotwise.scheduler.candidates.roles import Role
from slotwise.solver.bits import members, union
from slotwise.solver.budget import Budget
from slotwise.solver.packing import Packer
from slotwise.solver.state import HostState
from slotwise.solver.stock import Source, Stock

Taken = Mapping[tuple[int, str], int]  # by provider's index and class
Unfilled = tuple[Role, int, int]  # a role, the providers left to it, and how many of its groups


class Cards:
    def __init__(
        self,
        nodes: Sequence[Node],
        roles: Iterable[tuple[Role, int]],
        host_of: Callable[[Node], HostState],
        budget: Budget,
    ) -> None:
        sources: list[Source] = []
        self._masks: dict[tuple[int, str], int] = {}
        self._budget = budget
        for index, name in {
            (i, name): None for role, may in roles for i in members(may) for name, _ in role.group.resources
        }:
            if device := (node := nodes[index]).device:
                own = [
                    Source(node.record.uuid, free, mode_of(offer), offer.size, starts)
                    for offer, free, starts in zip(
                        device.offers, device.free, device.open_starts, strict=True
                    )
                    if free
                    and (offer.resource_class, offer.type) == (name, node.type)
                    and not host_of(node).blocks(device, offer, for_vm=True)
                ]
                self._masks[index, name] = (1 << len(own)) - 1 << len(sources)
                sources += own
        budget.spend(4 * len(sources))
        # Where each card has one source, its inventory's count says it all.
        contested = len({source.place for source in sources}) < len(sources)
        self._packer = Packer(Stock(sources, budget)) if contested else None

    def allow(self, taken: Taken, unfilled: Iterable[Unfilled] = ()) -> bool:
        """Exact for what is `taken`. For the rest it ignores that a group comes from one provider."""
        if self._packer is None:
            return True
        demands = Counter({self._masks[key]: amount for key, amount in taken.items() if key in self._masks})
        for role, may, count in unfilled:
            self._budget.spend(may.bit_count())
            for name, amount in role.group.resources if count else ():
                masks = [self._masks.get((index, name), 0) for index in members(may)]
                if masks and all(masks):  # otherwise some provider that is no card might serve it
                    demands[union(masks)] += count * amount
        return self._packer.fits(demands)

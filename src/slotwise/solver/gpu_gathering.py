"""Gathers each replica's GPUs on one NVLink island or XGMI hive and one NUMA node, where no rule says so.

A replica whose GPUs lie apart is solved again with `same` rules added to its request. So the solver itself
keeps the request's own rules, and leaves room for the other replicas on the host.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import combinations
from operator import attrgetter

from msgspec.structs import replace

from slotwise.model.records.allocations import ReplicaAllocations
from slotwise.model.requests import Request, Rule
from slotwise.solver.budget import Budget
from slotwise.solver.host_solver import HostSolver
from slotwise.solver.pool_shares import PlacedReplica, is_gpu
from slotwise.state.cost_model import CostModel
from slotwise.state.host import HostState
from slotwise.state.interning import derived_by_key

# A host's shape has which devices agree in each of these.
# Where not all can be kept, the earlier wins: a link between GPUs carries more than the one between sockets.
_ATTRIBUTES = ("nvlink_island", "xgmi_hive", "numa")
_class_of, _amount_of = attrgetter("resource_class"), attrgetter("amount")

Rules = tuple[Rule, ...]
_Kind = tuple[int, Rules]  # A request's identity, and the rules that are added to it.


def is_scattered(host: HostState, replica: PlacedReplica) -> bool:
    """Return whether a replica breaks any of its `locality_rules`."""
    alike = [
        rule.same for rule in replica.request.rules if rule.needs is None and rule.strength != "if_known"
    ]
    attributes = derived_by_key(host.shape, None, _attributes_that_differ, host).difference(alike)
    return bool(attributes) and locality_rules(host, replica, attributes)[1]


def locality_rules(
    host: HostState, replica: PlacedReplica, attributes: Iterable[str] = _ATTRIBUTES
) -> tuple[Rules, bool]:
    """Return the `same` rules that would gather a replica's GPUs, and whether it breaks any of them.

    A rule is left out if the host is not built to keep it, as for eight GPUs on two nodes of four.
    """
    request, allocations = replica
    units = {unit.provider: unit for unit in allocations if unit.footprint}
    if len(units) < 2:
        return (), False
    gpus = {
        device.provider.uuid: device.attributes
        for device in host.devices
        if (unit := units.get(device.provider.uuid)) and is_gpu(device, unit.resource_class)
    }
    if len(gpus) < 2:
        return (), False
    gpu_units = [unit for unit in allocations if unit.provider in gpus and unit.footprint]
    classes, count = frozenset(map(_class_of, gpu_units)), sum(map(_amount_of, gpu_units))
    rules, breaks_any = [], False
    for attribute in attributes:
        values = {gpu.get(attribute) for gpu in gpus.values()}
        if values == {None} or attribute in [rule.distinct for rule in request.rules]:
            continue
        key = classes, attribute
        if len(values) == 1 or derived_by_key(host.shape, key, _most_units_at_one_value, host, *key) >= count:
            rules.append(Rule(same=attribute, needs=tuple(dict.fromkeys(unit.need for unit in gpu_units))))
            breaks_any |= len(values) > 1
    return tuple(rules), breaks_any


def _attributes_that_differ(host: HostState) -> set[str]:
    return {name for name in _ATTRIBUTES if len({device.attributes.get(name) for device in host.devices}) > 1}


def with_rules(request: Request, rules: Rules) -> Request:
    return replace(request, rules=request.rules + rules)


class GpuGatherer:
    """Solves the replicas of a host again. It serves one decision, and solves alike hosts once."""

    def __init__(self, cost_model: CostModel, budget: Budget) -> None:
        self._cost_model, self._budget = cost_model, budget
        self._requests: dict[int, Request] = {}  # By identity, since a request cannot be hashed.
        self._solvers: dict[tuple[_Kind, ...], HostSolver] = {}

    def gather(
        self, host: HostState, replicas: Sequence[PlacedReplica], rules_by_replica: Sequence[Rules]
    ) -> list[ReplicaAllocations] | None:
        """Return new allocations in which many replicas keep their rules, or None if none can keep any.

        It raises `OutOfBudget` if that takes too long.
        """
        self._requests |= {id(replica.request): replica.request for replica in replicas}
        wishes = Counter(zip((id(replica.request) for replica in replicas), rules_by_replica, strict=True))
        mix = Counter[_Kind]((id(replica.request), ()) for replica in replicas)
        for (request_id, rules), waiting in wishes.items():
            for added in _strictest_first(self._requests[request_id], rules):
                for count in range(waiting, 0, -1):
                    stricter = (
                        mix - Counter({(request_id, ()): count}) + Counter({(request_id, added): count})
                    )
                    if self._solver_for(stricter).fits(host, tuple(stricter.values())):
                        mix, waiting = stricter, waiting - count
                        break
        if not any(added for _, added in mix):
            return None
        allocations = iter(self._solver_for(mix).allocate(host, tuple(mix.values())))
        by_request: dict[int, list[ReplicaAllocations]] = {}
        for (request_id, _), count in mix.items():
            by_request.setdefault(request_id, []).extend(next(allocations) for _ in range(count))
        return [by_request[id(replica.request)].pop(0) for replica in replicas]

    def _solver_for(self, mix: Counter[_Kind]) -> HostSolver:
        kinds = tuple(mix)
        self._budget.spend(10 * len(kinds))
        if kinds not in self._solvers:
            requests = [with_rules(self._requests[request_id], added) for request_id, added in kinds]
            self._solvers[kinds] = HostSolver(requests, self._cost_model, self._budget)
        return self._solvers[kinds]


def _strictest_first(request: Request, rules: Rules) -> Iterator[Rules]:
    """Yield each choice among some rules. Best of all, the replica's other needs share its GPUs' node."""
    if rules and rules[-1].same == "numa" and len(rules[-1].needs or ()) < len(request.needs):
        yield *rules[:-1], Rule(same="numa")
    for size in range(len(rules), 0, -1):
        yield from combinations(rules, size)


def _most_units_at_one_value(host: HostState, classes: frozenset[str], attribute: str) -> int:
    """Return a bound on the units of some classes that share a value of an attribute, were the host idle."""
    units: dict[str, int] = {}
    for device in host.devices:
        if (value := device.attributes.get(attribute)) is not None:
            shape = device.shape
            for resource_class in classes:
                for number in shape.offers_by_class.get(resource_class, ()):
                    units[value] = units.get(value, 0) + shape.totals[number]
    return max(units.values(), default=0)

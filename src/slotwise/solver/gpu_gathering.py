"""Gathers each replica's GPUs on one NVLink island or XGMI hive and one NUMA node, where no rule says so.

A replica whose GPUs lie apart is solved again with `same` rules added to its request. So the solver itself
keeps the request's own rules, and leaves room for the other replicas on the host.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import combinations

from msgspec.structs import replace

from slotwise.model.records.allocations import Allocation, ReplicaAllocations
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

Rules = tuple[Rule, ...]
_Kind = tuple[int, Rules]  # A request's identity, and the rules that are added to it.


def is_scattered(host: HostState, replica: PlacedReplica) -> bool:
    """Return whether a replica's GPUs lie apart, where the host is built to have them together."""
    request, allocations = replica
    attributes = derived_by_key(host.shape, None, _attributes_that_differ, host)
    for rule in request.rules:
        if rule.distinct or (rule.same and rule.needs is None and rule.strength != "if_known"):
            attributes = attributes - {rule.attribute}
    if not (attributes and (gpu_units := _gpu_units(host, allocations))):
        return False
    for attribute in attributes:
        if _could_gather(host, gpu_units, attribute) and len(_values_of(host, gpu_units, attribute)) > 1:
            return True
    return False


def locality_rules(host: HostState, replica: PlacedReplica) -> Rules:
    """Return the `same` rules that would gather a replica's GPUs, or keep them together.

    A rule is left out if the host is not built to keep it, as for eight GPUs on two nodes of four.
    """
    request, allocations = replica
    if not (gpu_units := _gpu_units(host, allocations)):
        return ()
    needs, rules = tuple(dict.fromkeys(unit.need for unit in gpu_units)), []
    for attribute in _ATTRIBUTES:
        values = _values_of(host, gpu_units, attribute)
        if values == {None} or any(rule.distinct == attribute for rule in request.rules):
            continue
        if len(values) == 1 or _could_gather(host, gpu_units, attribute):
            rules.append(Rule(same=attribute, needs=needs))
    return tuple(rules)


def _gpu_units(host: HostState, allocations: ReplicaAllocations) -> list[Allocation]:
    """Return what a replica has of GPUs, or nothing if that is on fewer than two."""
    classes = {unit.provider: unit.resource_class for unit in allocations if unit.footprint}
    if len(classes) < 2:
        return []
    gpus = {
        uuid
        for device in host.devices
        if (uuid := device.provider.uuid) in classes and is_gpu(device, classes[uuid])
    }
    return [unit for unit in allocations if unit.provider in gpus and unit.footprint] if len(gpus) > 1 else []


def _values_of(host: HostState, units: Sequence[Allocation], attribute: str) -> set[str | None]:
    providers = {unit.provider for unit in units}
    return {device.attributes.get(attribute) for device in host.devices if device.provider.uuid in providers}


def _could_gather(host: HostState, units: Sequence[Allocation], attribute: str) -> bool:
    """Return whether the host is built to have so many units at one value of an attribute."""
    key = frozenset([unit.resource_class for unit in units]), attribute
    most_units = derived_by_key(host.shape, key, _most_units_at_one_value, host, *key)
    return most_units >= sum([unit.amount for unit in units])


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

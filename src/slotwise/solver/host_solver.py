"""The solver's one interface: whether replicas fit on a host, how many do, and what each one gets.

Three strategies stand behind it, and the cheapest that can give an exact answer is used:

- `counting` is arithmetic, for needs that do not compete. It counts many hosts of one shape at once.
- `greedy` takes the best that is free, for a few replicas. It proves a fit, but its failure proves nothing.
- `host_problem` sets up the exhaustive search, which answers all else within the budget.

Every rule that is given here binds. Dropping preferred rules is the scheduler's job.
"""

from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from itertools import chain, repeat

from slotwise.model.base import Value
from slotwise.model.records.allocations import ReplicaAllocations
from slotwise.model.requests import Request
from slotwise.model.yield_points import with_yield_points
from slotwise.solver.budget import Budget
from slotwise.solver.compiled_request import CompiledRequest, compile_request, extra_attributes
from slotwise.solver.core_binding import bind_cores
from slotwise.solver.counting import count_replicas
from slotwise.solver.device_use import device_use, iommu_groups_of
from slotwise.solver.draws_to_allocations import AllocatedShares, Pick, allocations_for
from slotwise.solver.greedy import pick_greedily
from slotwise.solver.host_problem import HostProblem, ReplicaCount
from slotwise.solver.host_relaxation import ReplicaVariables
from slotwise.solver.integer_program import IntegerProgram
from slotwise.solver.prepared_request import prepare
from slotwise.state.cost_model import CostModel
from slotwise.state.host import HostState
from slotwise.state.host_shape import HostShape

_PROBLEMS_KEPT = 64
_MAX_GREEDY_REPLICAS = 16
STEPS_TO_ALLOCATE = 20
"""The cost of one allocation."""


class _ShapeAndUse(Value, frozen=True):
    """A host's shape with what is in use on it. Hosts for which this is equal get the same answers."""

    shape: HostShape
    free_in_pools: tuple[int, ...]
    free_core_sizes: tuple[int, ...]
    """The size of each free core, pool by pool, if the host has several sizes."""
    device_use: Hashable


class _Answers:
    """What is known so far of the hosts that have one `_ShapeAndUse`."""

    def __init__(self) -> None:
        self.counts: dict[tuple[int, int], ReplicaCount] = {}  # By request and ceiling.
        self.fits: dict[tuple[int, ...], bool] = {}  # By the replicas of each request, as is `picks`.
        self.picks: dict[tuple[int, ...], list[list[Pick]]] = {}


class HostSolver:
    """Answers questions about the same requests on any number of hosts, and solves alike hosts once.

    It serves one decision: a host is known by its name, and must not change between two questions.
    Where a method takes `replicas`, that has a number for each request.
    """

    def __init__(self, requests: Sequence[Request], cost_model: CostModel, budget: Budget) -> None:
        self.requests, self.budget, self._cost_model = requests, budget, cost_model
        self.is_exact = True
        """It turns false once a count is only a lower bound, because its search ran out of budget."""
        self.prepared = list(map(prepare, requests))
        self._extra_attributes = sorted(set().union(*map(extra_attributes, self.prepared)))
        self._compiled: dict[tuple[HostShape, int], CompiledRequest] = {}
        self._answers: dict[_ShapeAndUse, _Answers] = {}
        self._first_host: HostState | None = None
        self._problems: dict[_Answers, HostProblem] = {}
        self._answers_by_host: dict[str, _Answers] = {}
        self._counts_by_host: dict[str, int] = {}
        self._greedy_picks_by_host: dict[str, list[list[Pick]] | None] = {}
        self._first_allocated: dict[Hashable, tuple[AllocatedShares, int]] = {}  # Each has its steps.

    def count_replicas(self, host: HostState, ceiling: int, request: int = 0) -> int:
        """Return how many replicas of one request fit on a host, up to `ceiling`."""
        if (count := self._counts_by_host.get(host.name)) is not None:
            return count if count < ceiling else ceiling
        is_first_try = ceiling == len(self.requests) == 1 and not self._greedy_picks_by_host
        if is_first_try and self._greedy_picks(host):
            return 1  # The first host that is tried is usually the one that is taken.
        counts = self._answers_for(host).counts
        if (request, ceiling) not in counts:
            count = self._count(host, request)
            if count is None:
                counts[request, ceiling] = self._problem(host).count_replicas(request, ceiling)
            else:
                counts[request, ceiling] = ReplicaCount(min(count, ceiling), is_exact=True)
        replicas, is_exact = counts[request, ceiling]
        self.is_exact &= is_exact
        return replicas

    def fits(self, host: HostState, replicas: Sequence[int]) -> bool:
        """Return whether these replicas fit on a host together, or raise `OutOfBudget`."""
        fits, replicas = self._answers_for(host).fits, tuple(replicas)
        if replicas not in fits:
            count = self._count(host, 0) if len(replicas) == 1 else None
            fits[replicas] = self._problem(host).fits(replicas) if count is None else count >= replicas[0]
        return fits[replicas]

    def pick_units(self, host: HostState, replicas: tuple[int, ...]) -> list[list[Pick]]:
        """Return the units that each replica gets, in the order of the requests. They must fit."""
        if replicas == (1,) and (greedy_picks := self._greedy_picks_by_host.get(host.name)):
            return greedy_picks
        picks = self._answers_for(host).picks
        if replicas not in picks:
            picks[replicas] = self._try_greedily(host, replicas) or self._problem(host).place(replicas)
        return picks[replicas]

    def allocate(self, host: HostState, replicas: tuple[int, ...]) -> list[ReplicaAllocations]:
        """Return the allocations of each replica, in the order of the requests. They must fit."""
        self.budget.spend(STEPS_TO_ALLOCATE * sum(replicas))  # So a small budget never starts on many.
        shares = self._allocate_picks(host, replicas, self.pick_units(host, replicas))
        bound = bind_cores(host, shares, self.budget) if host.has_cores else shares
        assert bound is not None  # Every strategy picks amounts that whole cores add up to.
        return bound

    def constrain_replicas(
        self, host: HostState, program: IntegerProgram, replicas: Mapping[int, ReplicaVariables]
    ) -> None:
        """Add to a program constraints that all which fits on a host meets. `replicas` is by request."""
        self._problem(host).constrain_replicas(program, replicas)

    def count_in_advance(self, hosts: Iterable[HostState]) -> None:
        """Count the only request on many hosts at once if possible, for `count_replicas` to look up."""
        for alike_hosts, counts in self._count_by_shape(hosts):
            if counts:
                self._counts_by_host.update(zip([host.name for host in alike_hosts], counts, strict=True))

    def replica_subtotals(self, hosts: Iterable[HostState], ceiling: int) -> Iterator[int]:
        """Yield numbers that add up to the sum of `count_replicas` over some hosts, for the only request."""
        for alike_hosts, counts in self._count_by_shape(hosts):
            if counts:
                yield sum(counts if max(counts) <= ceiling else [min(count, ceiling) for count in counts])
            else:
                yield from (self.count_replicas(host, ceiling) for host in alike_hosts)

    def _allocate_picks(
        self, host: HostState, replicas: tuple[int, ...], picks_by_replica: list[list[Pick]]
    ) -> list[ReplicaAllocations]:
        # Alike hosts share one list of picks, so their allocations differ only in providers and IOMMU groups.
        key = id(picks_by_replica), iommu_groups_of(host)
        if key in self._first_allocated:
            allocated, steps = self._first_allocated[key]
            self.budget.spend(steps)
            return allocated.on(host)
        all_picks = chain.from_iterable(with_yield_points(picks_by_replica))
        steps = sum([STEPS_TO_ALLOCATE + len(pick.slots) for pick in all_picks])
        steps -= STEPS_TO_ALLOCATE * len(picks_by_replica)  # The first of each replica is paid for.
        self.budget.spend(steps)
        requests = chain.from_iterable(map(repeat, self.requests, replicas))
        shares = [
            allocations_for(host, request, picks)
            for request, picks in with_yield_points(zip(requests, picks_by_replica, strict=True))
        ]
        self._first_allocated[key] = AllocatedShares(host, shares), steps
        return shares

    def _count_by_shape(
        self, hosts: Iterable[HostState]
    ) -> Iterator[tuple[list[HostState], list[int] | None]]:
        """Yield groups of hosts, with the replicas that each host holds if they can be counted together."""
        hosts_by_shape: dict[HostShape | None, list[HostState]] = {}
        for host in hosts:
            hosts_by_shape.setdefault(None if host.has_blocked_units else host.shape, []).append(host)
        for shape, alike_hosts in hosts_by_shape.items():
            if shape is None or len(alike_hosts) == 1 or self._extra_attributes:
                yield alike_hosts, None
            else:
                yield alike_hosts, count_replicas(alike_hosts, self._compile(alike_hosts[0], 0), self.budget)

    def _count(self, host: HostState, request: int) -> int | None:
        """Return how many replicas fit, if arithmetic can tell."""
        if host.has_blocked_units:
            return None
        counts = count_replicas([host], self._compile(host, request), self.budget)
        return counts[0] if counts else None

    def _try_greedily(self, host: HostState, replicas: tuple[int, ...]) -> list[list[Pick]] | None:
        """Try the greedy pass where it is the quicker.

        The search serves alike replicas together, but a `paired` rule makes it tell each from the others.
        """
        if replicas == (1,):
            return self._greedy_picks(host)
        is_paired = any(rule.paired for rule in self.requests[0].rules)
        if is_paired and len(replicas) == 1 and replicas[0] <= _MAX_GREEDY_REPLICAS:
            return pick_greedily(host, self._compile(host, 0), self._cost_model, self.budget, replicas[0])
        return None

    def _greedy_picks(self, host: HostState) -> list[list[Pick]] | None:
        if host.name not in self._greedy_picks_by_host:
            picks = pick_greedily(host, self._compile(host, 0), self._cost_model, self.budget)
            self._greedy_picks_by_host[host.name] = picks
        return self._greedy_picks_by_host[host.name]

    def _problem(self, host: HostState) -> HostProblem:
        answers = self._answers_for(host)
        if answers not in self._problems:
            if len(self._problems) == _PROBLEMS_KEPT:
                del self._problems[next(iter(self._problems))]
            compiled = [self._compile(host, request) for request in range(len(self.requests))]
            self._problems[answers] = HostProblem(host, compiled, self._cost_model, self.budget)
        return self._problems[answers]

    def _compile(self, host: HostState, request: int) -> CompiledRequest:
        key = host.shape_with(self._extra_attributes), request
        if key not in self._compiled:
            self._compiled[key] = compile_request(self.prepared[request], host)
        return self._compiled[key]

    def _answers_for(self, host: HostState) -> _Answers:
        """Return what is known of a host, which it shares with every alike host that has been asked about."""
        self.budget.spend(5)
        answers = self._answers_by_host.get(host.name)
        if answers is None:
            self.budget.spend(4 * (len(host.devices) + len(host.pools)))
            answers = _Answers()
            if self._first_host is None:  # Many solvers meet only one host, and need never compare it.
                self._first_host = host
            else:
                if not self._answers:
                    first_answers = self._answers_by_host[self._first_host.name]
                    self._answers[self._shape_and_use(self._first_host)] = first_answers
                answers = self._answers.setdefault(self._shape_and_use(host), answers)
            self._answers_by_host[host.name] = answers
        return answers

    def _shape_and_use(self, host: HostState) -> _ShapeAndUse:
        core_sizes: list[int] = []
        if len(host.shape.core_sizes) > 1:
            core_sizes = [size for pool in host.pools for size in sorted(map(len, pool.free_cores))]
        return _ShapeAndUse(
            host.shape_with(self._extra_attributes),
            host.free[: len(host.pools)],
            tuple(core_sizes),
            device_use(host),
        )

"""A request as a host of one shape reads it: where each need could come from, and which rules cover it.

Counting, the greedy pass and the search all start from the same `CompiledRequest`.
"""

from collections.abc import Hashable, Iterable
from functools import lru_cache

from msgspec import msgpack
from msgspec.structs import replace

from slotwise.model.base import Value
from slotwise.model.hosts import PCPU
from slotwise.model.requests import Need, Request, ResourceKey
from slotwise.solver.fabric_partitions import is_fabric_gpu
from slotwise.solver.matching_offers import (
    Origin,
    attributes_at,
    free_units_at,
    matching_origins,
    with_free_units,
)
from slotwise.solver.prepared_request import PreparedRequest
from slotwise.state.host import HostState
from slotwise.state.host_shape import HostShape, attributes_beyond_shape
from slotwise.state.interning import DerivedAnswers, derived, derived_by_key

_KEPT_NEED_BYTES = 256
_COMPILED_REQUESTS_KEPT = 1024


class ExactNeed(Need, frozen=True):
    """A need of `PCPU` whose cores must have just `count` threads. Only the scheduler makes one."""


class CompiledNeed(Value, frozen=True):
    """A need, with the offers or the pools that could serve it."""

    name: str
    resource_key: ResourceKey
    count: int
    """One of `PCPU` is rounded up to whole cores, if the host's all have one size."""
    origins: list[Origin]
    is_pooled: bool
    """Whether it is served by pools, and not by devices."""
    is_indivisible: bool
    """Whether its whole amount must come from one pool."""
    rules: list[int]
    """The positions, among the request's rules, of those that cover it."""
    is_exact: bool
    """Whether it is an `ExactNeed`."""

    @property
    def takes_cores(self) -> bool:
        return self.is_pooled and self.resource_key[0] == PCPU


class CompiledRequest:
    """A request for any host of one shape. Its needs have every origin that could serve, free or not."""

    def __init__(self, request: Request, host: HostState) -> None:
        self.request, shape = request, host.shape_with(attributes_beyond_shape([request]))
        self.derived_answers: DerivedAnswers = {}
        self.for_vm = request.attach == "vm"
        self.needs: list[CompiledNeed] = []
        self.steps = 0
        """What a strategy spends to read the needs on one host."""
        for name in request.needs:
            compiled, steps = _recall_or_compile(host, shape, request, name)
            self.needs.append(compiled)
            self.steps += steps
        self.has_mixed_cores = len(host.shape.core_sizes) > 1 and any(need.takes_cores for need in self.needs)
        """Whether it takes cores on a host that has several sizes, so that threads cannot just be counted."""
        self.needs_a_partition = (
            self.for_vm and host.shape.has_fabric and _may_miss_a_partition(host, self.needs)
        )
        """Whether it could get GPUs that are none of Fabric Manager's partitions."""

    @property
    def takes_a_search(self) -> bool:
        """Whether something binds it that neither counting nor the greedy pass knows of."""
        return self.has_mixed_cores or self.needs_a_partition

    def needs_with_free_origins(self, host: HostState) -> list[CompiledNeed]:
        """Return the needs with only those origins that have something for them on this host now."""
        return with_free_origins(host, self.needs, for_vm=self.for_vm)


def with_free_origins(host: HostState, needs: Iterable[CompiledNeed], *, for_vm: bool) -> list[CompiledNeed]:
    return [replace(need, origins=with_free_units(host, need.origins, for_vm=for_vm)) for need in needs]


def compile_request(prepared: PreparedRequest, host: HostState) -> CompiledRequest:
    """Return a request as a host reads it. One that was lately compiled for the same shape is used again."""
    shape = host.shape_with(extra_attributes(prepared))
    kept = _kept_compilation(prepared.key, shape) if prepared.key else []
    if not kept:
        kept.append(CompiledRequest(prepared.request, host))
    return kept[0]


@derived
def extra_attributes(prepared: PreparedRequest) -> list[str]:
    """Return the attributes that a request names, and in which hosts of one shape could differ."""
    return attributes_beyond_shape([prepared.request])


@lru_cache(_COMPILED_REQUESTS_KEPT)
def _kept_compilation(_request_key: Hashable, _shape: HostShape) -> list[CompiledRequest]:
    """Return the place for one compiled request, which is empty at first."""
    return []


def _recall_or_compile(
    host: HostState, shape: HostShape, request: Request, name: str
) -> tuple[CompiledNeed, int]:
    """Return a compiled need and its steps. Claims repeat a few needs, so small ones stay on the shape."""
    need = request.needs[name]
    if len(encoded := msgpack.encode(need)) > _KEPT_NEED_BYTES:
        return _compile_with_steps(host, request, name)
    key = name, type(need), encoded, request.rules
    return derived_by_key(shape, key, _compile_with_steps, host, request, name)


def _compile_with_steps(host: HostState, request: Request, name: str) -> tuple[CompiledNeed, int]:
    matching = matching_origins(host, request.needs[name])
    steps = 8 + len(host.devices) // 4 + len(matching) * (1 + len(request.rules))
    return compile_need(host, request, name, matching), steps


def compile_need(host: HostState, request: Request, name: str, matching: list[Origin]) -> CompiledNeed:
    """Find the rules that cover a need, and drop the origins that lack an attribute that one requires."""
    is_pooled = bool(matching) and matching[0][1] is None
    usable, covering_rules = matching, []
    for position, rule in enumerate(request.rules):
        if rule.needs is not None and name not in rule.needs:
            continue
        values = attributes_at(host, matching, rule.attribute)
        lacking = values.count(None)
        if is_pooled and lacking == len(matching) and rule.needs is None:
            continue  # A rule that names no needs passes over pools that lack its attribute.
        covering_rules.append(position)
        if lacking and rule.strength != "if_known":
            value_at = dict(zip(matching, values, strict=True))
            usable = [origin for origin in usable if value_at[origin] is not None]
    is_indivisible = is_pooled and (
        bool(covering_rules) or any(host.pools[index].strict_inventory for index, _ in matching)
    )
    need = request.needs[name]
    count, is_exact = need.count, isinstance(need, ExactNeed)
    if is_pooled and need.resource_class == PCPU and len(host.shape.core_sizes) == 1:
        count += -count % min(host.shape.core_sizes)
        if is_exact and count != need.count:
            usable = []
    resource_key = need.resource_class, need.type
    return CompiledNeed(
        name, resource_key, count, usable, is_pooled, is_indivisible, covering_rules, is_exact
    )


def _may_miss_a_partition(host: HostState, needs: list[CompiledNeed]) -> bool:
    """Return whether the needs could get several GPUs on the fabric, or one that is no partition alone."""
    gpus_by_need = [[origin[0] for origin in need.origins if is_fabric_gpu(host, origin)] for need in needs]
    if sum(need.count for need, gpus in zip(needs, gpus_by_need, strict=True) if gpus) > 1:
        return True
    return any((gpu,) not in host.shape.partitions for gpus in gpus_by_need for gpu in gpus)


def tightness(host: HostState, need: CompiledNeed) -> tuple[bool, float]:
    """Return a sort key that puts devices before pools, and then the need with the least to spare first."""
    return need.is_pooled, sum([free_units_at(host, origin) for origin in need.origins]) / need.count


def units_from_one_device(request: Request, name: str) -> int:
    """Return how many units of a need must come from one device."""
    for rule in request.rules:
        if rule.same == "device" and (rule.needs is None or name in rule.needs):
            return request.needs[name].count
    return 1

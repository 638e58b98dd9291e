"""How a host is built. Hosts are alike if they have the same `HostShape`, which is then one object.

A shape has each device's model and NUMA node, each pool's class, and the attributes that most requests name.
It leaves out names, serial numbers, the sizes of pools, and all that is in use. So to most requests, hosts of
one shape differ only in what is free on them. A request that names another attribute `refine`s the shape.
"""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from functools import lru_cache
from itertools import accumulate, chain

from msgspec.structs import replace

from slotwise.model.base import Value
from slotwise.model.fabric_partitions import PartitionEntry
from slotwise.model.hosts import COMPANION_GROUPS, iommu_groups
from slotwise.model.records.allocations import Inventory
from slotwise.model.requests import UNIT_NAME, Request
from slotwise.state.device_shape import MODEL_ATTRIBUTES, DeviceShape
from slotwise.state.interning import DerivedAnswers, InternTable, derived

# A shape has the values of these attributes.
_KNOWN_BY_VALUE = ("numa", "socket", "physical_network")
# Of these it has only which devices share a value, since the values differ from host to host.
_KNOWN_BY_PATTERN = ("iommu_group", "pcie_switch", "pcie_root", "nvlink_island", "xgmi_hive")
# A need's `where` selects the same units on all hosts of a shape, if it names only these.
_SELECTABLE = frozenset((*_KNOWN_BY_VALUE, *MODEL_ATTRIBUTES, "type", UNIT_NAME))
# A rule only compares values, so their pattern is enough for it. No two devices have the same `device`.
_COMPARABLE = _SELECTABLE.union(_KNOWN_BY_PATTERN, ["device"])

Attributes = Mapping[str, str]
_Column = tuple[Hashable, ...]  # One entry for each device, and then one for each pool.


class PlacedDevice(Value, frozen=True):
    """A device's part in its host's shape."""

    shape: DeviceShape
    numa: int | None
    product: str | None
    """The product by which quotas know its units, which it does not inherit from its NUMA node."""
    partitions: frozenset[PartitionEntry] | None
    """Those of Fabric Manager that it is in, or None if it is not on such a fabric."""


class PlacedPool(Value, frozen=True):
    """A pool's part in its host's shape."""

    resource_class: str
    numa: int | None
    strict: Inventory | None
    traits: tuple[str, ...]
    attributes: tuple[tuple[str, str], ...]
    core_sizes: tuple[int, ...]


class HostShape:
    """The devices and pools of a host, in order, with a column for each attribute that it knows."""

    __slots__ = (
        "__weakref__",
        "columns",
        "core_sizes",
        "derived_answers",
        "devices",
        "first_offer_positions",
        "has_fabric",
        "partitions",
        "pools",
    )

    def __init__(
        self, devices: tuple[PlacedDevice, ...], pools: tuple[PlacedPool, ...], columns: tuple[_Column, ...]
    ) -> None:
        self.devices, self.pools, self.columns = devices, pools, columns
        self.derived_answers: DerivedAnswers = {}
        offer_counts = (len(device.shape.offers) for device in devices)
        self.first_offer_positions = tuple(accumulate(offer_counts, initial=len(pools)))
        """Where each device's offers begin in `HostState.free`."""
        self.core_sizes = frozenset(size for pool in pools for size in pool.core_sizes)
        """The numbers of threads in which its `PCPU` comes."""
        self.has_fabric = any(device.partitions is not None for device in devices)
        self.partitions = _complete_partitions(devices)
        """The devices' indexes of each partition whose GPUs are all here, the largest first."""

    def refine(self, names: Iterable[str], attributes: Sequence[Attributes]) -> "HostShape":
        """Return the shape that also has the values of these attributes, on each device and pool."""
        return _host_shapes(self.devices, self.pools, (*self.columns, *_value_columns(names, attributes)))

    def without_fabric(self) -> "HostShape":
        devices = tuple(replace(device, partitions=None) for device in self.devices)
        return _host_shapes(devices, self.pools, self.columns)


_host_shapes = InternTable(HostShape, recent=256)


def host_shape(
    devices: Iterable[PlacedDevice], pools: Iterable[PlacedPool], attributes: Sequence[Attributes]
) -> HostShape:
    """Return a host's shape. `attributes` are those of each device, and then of each pool."""
    columns = _value_columns(_KNOWN_BY_VALUE, attributes)
    columns += map(_pattern_of, _value_columns(_KNOWN_BY_PATTERN, attributes))
    if any(COMPANION_GROUPS in part_attributes for part_attributes in attributes):
        columns.append(_iommu_pattern_column(attributes))
    return _host_shapes(tuple(devices), tuple(pools), tuple(columns))


@derived
def partial_shape(
    shape: HostShape, device_indexes: tuple[int, ...], pool_indexes: tuple[int, ...]
) -> HostShape:
    """Return the shape of a host from which all but these devices and pools are removed."""
    rows = [*device_indexes, *(len(shape.devices) + index for index in pool_indexes)]
    return _host_shapes(
        tuple(shape.devices[index] for index in device_indexes),
        tuple(shape.pools[index] for index in pool_indexes),
        tuple(tuple(column[row] for row in rows) for column in shape.columns),
    )


def attributes_beyond_shape(requests: Iterable[Request]) -> list[str]:
    """Return the attributes that some requests name, and in which hosts of one shape could differ."""
    named: set[str] = set()
    for request in requests:
        for need in request.needs.values():
            named.update(need.where)
        for rule in request.rules:
            if rule.attribute not in _COMPARABLE:
                named.add(rule.attribute)
    return sorted(named - _SELECTABLE)


def _complete_partitions(devices: Sequence[PlacedDevice]) -> list[tuple[int, ...]]:
    indexes_by_partition: dict[PartitionEntry, list[int]] = {}
    for index, device in enumerate(devices):
        for partition in device.partitions or ():
            indexes_by_partition.setdefault(partition, []).append(index)
    complete = {
        tuple(indexes)
        for partition, indexes in indexes_by_partition.items()
        if len(indexes) == partition.size
    }
    return sorted(complete, key=lambda indexes: (-len(indexes), indexes))


def _value_columns(names: Iterable[str], attributes: Sequence[Attributes]) -> list[_Column]:
    present_names, absent = set(chain.from_iterable(attributes)), (None,) * len(attributes)
    return [
        tuple([part_attributes.get(name) for part_attributes in attributes])
        if name in present_names
        else absent
        for name in names
    ]


@lru_cache(256)  # Most attributes are absent, or have the same values on many hosts.
def _pattern_of(values: _Column) -> _Column:
    """Number an attribute's values in the order in which they appear. No value at all is 0."""
    numbers: dict[Hashable, int] = {None: 0}
    return tuple([numbers.setdefault(value, len(numbers)) for value in values])


def _iommu_pattern_column(attributes: Sequence[Attributes]) -> _Column:
    """Number the IOMMU groups, where a device may be in several."""
    numbers: dict[str, int] = {}
    return tuple(
        tuple([numbers.setdefault(group, len(numbers)) for group in iommu_groups(part_attributes)])
        for part_attributes in attributes
    )

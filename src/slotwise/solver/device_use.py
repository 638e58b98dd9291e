"""Sums up how a host's devices are used. Hosts that agree in this and in their shape offer the same units."""

from collections.abc import Hashable
from operator import attrgetter

from slotwise.state.host import HostState

_occupancy, _is_idle, _iommu_groups = (
    attrgetter("occupancy"),
    attrgetter("is_idle"),
    attrgetter("iommu_groups"),
)


def device_use(host: HostState) -> Hashable:
    """Return each device's occupancy, whether it is idle, and the use of its IOMMU groups if any blocks."""
    devices = host.devices
    group_uses = tuple(map(host.iommu.use_of, iommu_groups_of(host))) if host.has_blocked_units else ()
    return tuple(map(_occupancy, devices)), bytes(map(_is_idle, devices)), group_uses


def iommu_groups_of(host: HostState) -> tuple[tuple[str, ...], ...]:
    return tuple(map(_iommu_groups, host.devices))

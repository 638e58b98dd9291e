"""Works out what a host's bookings leave of its pools and devices, for a claim that overlaps them all."""

from collections import Counter
from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from slotwise.model.bookings import Booking
from slotwise.model.iommu import GroupsInUse
from slotwise.model.records.allocations import Allocation
from slotwise.state.device import DeviceState, Holding, sum_units
from slotwise.state.loads import Load, growth_to_peak
from slotwise.state.occupancy import HeldUnits
from slotwise.state.pools import PoolState, threads_of

AmountKey = tuple[str, str]  # A provider's uuid and a resource class.


def is_amount(unit: Allocation) -> bool:
    """Return whether only its amount matters. Any other unit names its cells or its threads."""
    return not unit.cpus and (unit.footprint is None or unit.footprint.nominal)


def held_loads(holdings: Iterable[Holding]) -> list[Load[AmountKey]]:
    return [
        Load(
            holding.consumer,
            (unit.provider, unit.resource_class),
            unit.amount,
            holding.until,
            reservation=holding.reservation,
        )
        for holding in holdings
        if is_amount(unit := holding.allocation)
    ]


def booked_loads(bookings: Iterable[Booking]) -> list[Load[AmountKey]]:
    return [
        Load(
            booking.owner, (unit.provider, unit.resource_class), unit.amount, booking.until, booking.starts_at
        )
        for booking in bookings
        for unit in booking.units
        if is_amount(unit)
    ]


class BookedParts:
    """The cells, threads and IOMMU groups that any booking has, and the amounts at their peaks."""

    def __init__(self, bookings: Sequence[Booking], holdings: Sequence[Holding]) -> None:
        self._windows = [booking for booking in bookings if booking.kind == "maintenance"]
        loads = booked_loads(bookings)
        self._amounts = growth_to_peak(held_loads(holdings), loads) if loads else Counter()
        named_units = {unit: None for booking in bookings for unit in booking.units if not is_amount(unit)}
        self._threads = threads_of(named_units)
        self._units_by_provider: dict[str, list[Allocation]] = {}
        for unit in named_units:
            self._units_by_provider.setdefault(unit.provider, []).append(unit)

    def pool(self, pool: PoolState, device: str | None) -> PoolState:
        """Return a pool with only that free which stays so. `device` is its provider's id, if it has one."""
        free_cores, free = pool.free_cores, pool.free - self._amounts[pool.provider, pool.resource_class]
        if any(window.closes(device) for window in self._windows):
            free_cores, free = (), 0
        elif pool.cores:
            free_cores = tuple(core for core in free_cores if self._threads.isdisjoint(core))
            free = sum(map(len, free_cores))
        return pool if free == pool.free else replace(pool, free=max(free, 0), free_cores=free_cores)

    def device(self, device: DeviceState) -> DeviceState:
        condition, uuid = device.occupancy.condition, device.provider.uuid
        if any(window.closes(device.provider.device) for window in self._windows):
            return device.with_condition(replace(condition, withheld="out_of_service"))
        booked = sum_units(
            [Holding("", unit) for unit in self._units_by_provider.get(uuid, ()) if unit.footprint]
        )
        if device.independent:
            booked = tuple(
                HeldUnits(resource_class, None, None, False, amount, 0)
                for resource_class in device.offers_by_class
                if (amount := self._amounts[uuid, resource_class])
            )
        return device.with_condition(replace(condition, kept=condition.kept + booked)) if booked else device

    def groups(self, devices: Iterable[DeviceState]) -> GroupsInUse:
        shared: set[str] = set()
        taken: set[str] = set()
        for device in devices:
            for unit in self._units_by_provider.get(device.provider.uuid, ()):
                is_taken = unit.footprint is not None and unit.footprint.takes_group
                (taken if is_taken else shared).update(device.iommu_groups_used_by(unit))
        return GroupsInUse(frozenset(shared | taken), frozenset(taken))

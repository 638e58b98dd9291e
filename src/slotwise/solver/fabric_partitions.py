"""Keeps each VM replica's whole GPUs to one of Fabric Manager's partitions, and large partitions whole.

`model.fabric_partitions` states the rule.
"""

from collections.abc import Iterable, Mapping, Sequence

from slotwise.solver.constraints import Constraint, MaxUnits, Split
from slotwise.solver.matching_offers import Origin, with_free_units
from slotwise.solver.need_parts import Parts
from slotwise.solver.packing import Packer
from slotwise.state.bitsets import lowest, union
from slotwise.state.host import HostState


def is_fabric_gpu(host: HostState, origin: Origin) -> bool:
    """Return whether an origin is the whole of a GPU that the rule binds."""
    index, number = origin
    if number is None or host.shape.devices[index].partitions is None:
        return False
    return host.devices[index].offers[number].whole


def free_partitions(host: HostState) -> list[tuple[int, ...]]:
    """Return the devices' indexes of each partition that a VM could have now, the largest first."""
    whole_offers = (
        (index, number)
        for index, device in enumerate(host.devices)
        for number, offer in enumerate(device.offers)
        if offer.whole
    )
    free = {index for index, _ in with_free_units(host, whole_offers, for_vm=True)}
    return [partition for partition in host.shape.partitions if free.issuperset(partition)]


class PartitionConstraint(Constraint):
    """The units that come from GPUs on the fabric are none, or all the GPUs of one partition.

    A value is one GPU here. `gpu_by_source` has the device's index for each source that is on the fabric.
    """

    def __init__(
        self,
        needs: Iterable[int],
        gpu_by_source: Mapping[int, int],
        partitions: Iterable[Sequence[int]],
        packer: Packer,
    ) -> None:
        super().__init__(needs, gpu_by_source, packer)
        value_by_gpu = {gpu: self._value_of[source] for source, gpu in gpu_by_source.items()}
        self._choices = [
            [value_by_gpu[gpu] for gpu in gpus]
            for gpus in partitions
            if all(gpu in value_by_gpu for gpu in gpus)
        ]

    def narrow(self, parts: Parts) -> Parts | None:
        allowed = union(self._open_choices(parts)) | ~self._with_value
        loose = self._loose_parts(parts)
        taken = union(map(self._fixed_value, self._covered_parts(parts)))
        return tuple(
            part.within(allowed & ~taken if part in loose else allowed) if part.need in self._needs else part
            for part in parts
        )

    def next_split(self, parts: Parts) -> Split | None:
        covered, loose = self._covered_parts(parts), self._loose_parts(parts)
        if not loose or sum(part.units for part in covered) == 1:
            return None
        is_all_on_fabric = not any(part.sources & ~self._with_value for part in covered)
        if is_all_on_fabric and len(self._open_choices(parts)) == 1:
            return None  # The partition has just as many GPUs as are wanted, so each of them is taken.
        best_source = lowest(union(part.sources for part in loose) & self._with_value)
        return next(part for part in loose if part.sources >> best_source & 1), self._value_of[best_source]

    def may_allow(self, replicas: int, parts: Parts, max_units: MaxUnits) -> bool:
        """The packer's count of the GPUs that `narrow` leaves is bound enough."""
        return True

    def _open_choices(self, parts: Parts) -> list[int]:
        """Return the sources of each partition that the parts could still make up."""
        covered = self._covered_parts(parts)
        self._budget.spend(len(self._choices) * (1 + len(covered)))
        on_fabric = [part for part in covered if not part.sources & ~self._with_value]
        fewest, most = sum(part.units for part in on_fabric), sum(part.units for part in covered)
        reachable = union(part.sources for part in covered)
        return [
            sources
            for gpus in self._choices
            if fewest <= len(gpus) <= most and all(gpu & reachable for gpu in gpus)
            for sources in [union(gpus)]
            if all(part.sources & sources for part in on_fabric)
        ]

"""Works out which functions and mdev parents of a machine an OpenStack config takes, as its service would."""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from slotwise.agent.kinds.pci.cards import PciCard
from slotwise.hardware.machine import Machine
from slotwise.hardware.mdev import MdevParent
from slotwise.hardware.pci import NVIDIA, PciFunction, function_folder, read_future_vfs
from slotwise.hardware.vpd import read_vpd_serial
from slotwise.model.handles import PCI_ADDRESS
from slotwise.openstack.nova.config.device_sections import DeviceSections
from slotwise.openstack.nova.config.device_spec import CandidateFunction, DeviceSpecEntry
from slotwise.openstack.nova.config.mdev_types import EnabledMdevType
from slotwise.openstack.nova.resource_names import custom_name, default_class

_CYBORG_VENDOR_NAMES = {
    "10de": "NVIDIA",
    "102b": "MATROX",
    "8086": "INTEL",
    "1bd4": "INSPUR",
    "10ee": "XILINX",
    "19e5": "HUAWEI",
}


class _MdevCounts(NamedTuple):
    """How many mdevs of one type a parent has, and how many more it can have."""

    live: int
    available: int


class NovaMatches:
    """What a config of Nova or Cyborg takes on one machine.

    Attributes:
        specs_by_address: The spec that takes each function, with the class and traits that it gets.
        types_by_parent: The mdev type that is enabled on each parent, by the parent's name.
        warnings: The ways in which the config takes less than it seems to ask for.
    """

    def __init__(
        self, root: Path, machine: Machine, cards: Sequence[PciCard], sections: DeviceSections
    ) -> None:
        self._root, self._sections = root, sections
        self._interfaces_by_address = {function.address: function.interfaces for function in machine.pci}
        # A held card loses its interface when it goes to VFIO.
        self._interfaces_by_address |= {
            card.name: (card.remembered["interface"],) for card in cards if "interface" in card.remembered
        }
        self.warnings: list[str] = []
        self.types_by_parent = {
            name: enabled_type
            for enabled_type in sections.mdev_types
            for name in self._choose_parents(enabled_type, machine.mdev)
        }
        self._cards_with_mdevs = {
            card.name
            for card in cards
            if any(parent.name in self.types_by_parent for parent in card.mdev_parents)
        }
        self.specs_by_address = {
            function.address: spec
            for function in machine.pci
            if function.vendor_id and function.product_id and (spec := self._find_spec(function))
        }
        used_places = {spec.place for spec in self.specs_by_address.values()}
        for spec in (*sections.nvme_specs, *sections.specs):
            if spec.place not in used_places:
                self.warnings.append(f"{spec.place}: matches nothing, or only what others took")

    def find_future_vf_spec(self, pf: PciFunction) -> DeviceSpecEntry | None:
        """Return the first spec that would take any of the VFs that a function can be given."""
        product_id, addresses = read_future_vfs(function_folder(self._root, pf.address))
        vf = self._build_candidate(replace(pf, product_id=product_id, pf=pf.address))
        candidates = [
            vf._replace(address=address)
            for address in addresses
            if address not in self._interfaces_by_address
        ]
        specs = (spec for spec in self._sections.specs if spec.matches_ids(vf.vendor_id, vf.product_id))
        return next((spec for spec in specs if any(map(spec.matches, candidates))), None)

    def _find_spec(self, function: PciFunction) -> DeviceSpecEntry | None:
        """Return the first spec that takes the function, with the class and traits that it would get."""
        sections, candidate = self._sections, self._build_candidate(function)
        vendor_id, product_id = function.vendor_id or "", function.product_id or ""
        if function.kind == "nvme" and (nvme_spec := _first_taker(sections.nvme_specs, candidate)):
            return replace(nvme_spec, resource_class="CUSTOM_NVME", tags={})
        spec = _first_taker(sections.specs, candidate)
        if spec and sections.is_cyborg_config:
            names = (_CYBORG_VENDOR_NAMES.get(vendor_id), f"PRODUCT_ID_{product_id}")
            traits = tuple(custom_name(f"PCI_{name}") for name in names if name)
            return replace(spec, resource_class="CUSTOM_PCI", traits=traits)
        if spec:
            return replace(spec, resource_class=spec.resource_class or default_class(vendor_id, product_id))
        is_nvidia_gpu = (vendor_id, function.kind, function.pf) == (NVIDIA, "gpu", None)
        if sections.nvidia_driver_place and is_nvidia_gpu and function.address not in self._cards_with_mdevs:
            return DeviceSpecEntry(
                sections.nvidia_driver_place,
                resource_class="PGPU",
                traits=(custom_name(f"NVIDIA_{product_id}"),),
            )
        return None

    def _build_candidate(self, function: PciFunction) -> CandidateFunction:
        """Return what a spec can test about the function. A VF also goes by its PF's interfaces."""
        pf_interfaces = self._interfaces_by_address.get(function.pf or "", ())
        # To Cyborg, a PF's address does not stand for its VFs.
        pf = None if self._sections.is_cyborg_config else function.pf
        return CandidateFunction(
            function.address,
            function.vendor_id or "",
            function.product_id or "",
            pf,
            (*self._interfaces_by_address[function.address], *pf_interfaces),
            partial(self._has_serial, function),
        )

    def _has_serial(self, function: PciFunction) -> bool:
        addresses = (function.address, function.pf)
        return any(read_vpd_serial(self._root, address) for address in addresses if address)

    def _choose_parents(self, enabled_type: EnabledMdevType, parents: Sequence[MdevParent]) -> Iterator[str]:
        """Yield the names of the parents that get this type, and warn of those that cannot.

        All of a parent's capacity counts against `max_instances`, and parents that are in use come first.
        """
        place, type_id, max_instances = enabled_type.place, enabled_type.id, enabled_type.max_instances
        counts_by_parent = self._count_mdevs(enabled_type, parents)
        if lacking_type := [name for name in enabled_type.parents if name not in counts_by_parent]:
            self.warnings.append(
                f"{place}: {lacking_type[0]} has no mdev type {type_id}. With SR-IOV, list its VFs"
            )
        elif not counts_by_parent:
            self.warnings.append(f"{place}: no card here has mdev type {type_id}")
        total_capacity = 0
        for name in sorted(counts_by_parent, key=lambda name: not counts_by_parent[name].live):
            counts = counts_by_parent[name]
            capacity = max(counts.live + counts.available, 1)
            if counts.live or not max_instances or total_capacity + capacity <= max_instances:
                total_capacity += capacity
                yield name
            elif capacity > 1:
                self.warnings.append(
                    f"{place}: {name} is left out, since all of its {capacity} {type_id} would "
                    "exceed max_instances"
                )

    def _count_mdevs(
        self, enabled_type: EnabledMdevType, parents: Sequence[MdevParent]
    ) -> dict[str, _MdevCounts]:
        """Return the counts of each parent that the type is meant for, and that supports it.

        A type that lists no parents is meant for every PCI parent that no other type lists.
        """
        listed_names = {name for any_type in self._sections.mdev_types for name in any_type.parents}
        pci_names = {parent.name for parent in parents if PCI_ADDRESS.fullmatch(parent.name)}
        meant_names = set(enabled_type.parents) or pci_names - listed_names
        return {
            parent.name: _MdevCounts(
                live=sum(mdev.type == enabled_type.id for mdev in parent.live), available=mdev_type.available
            )
            for parent in parents
            for mdev_type in parent.types
            if parent.name in meant_names and mdev_type.id == enabled_type.id
        }


def _first_taker(specs: Sequence[DeviceSpecEntry], candidate: CandidateFunction) -> DeviceSpecEntry | None:
    return next((spec for spec in specs if spec.matches(candidate)), None)

"""Turns an OpenStack config under `exclude_from` into exclusions of all that its service may hand out."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from slotwise.agent.config_selectors import DeviceSelector, NameListSelector
from slotwise.agent.kinds.pci.cards import PciCard
from slotwise.agent.kinds.pci.nova_matches import NovaMatches
from slotwise.hardware.machine import Machine
from slotwise.openstack.nova.config.device_sections import DeviceSections


class _TakenName(NamedTuple):
    """The name of a function or an mdev parent, and the line of the config that takes it."""

    name: str
    place: str


def build_exclusions(
    root: Path, machine: Machine, cards: Sequence[PciCard], sections: DeviceSections
) -> Iterator[DeviceSelector]:
    """Yield an exclusion for each line of the config that takes anything, now or later.

    `max_instances` is ignored, because the other service chooses for itself which parents fill it.
    """
    unlimited_types = tuple(replace(enabled_type, max_instances=None) for enabled_type in sections.mdev_types)
    matches = NovaMatches(root, machine, cards, replace(sections, mdev_types=unlimited_types))
    taken_names = (
        *(_TakenName(address, spec.place) for address, spec in matches.specs_by_address.items()),
        *(_TakenName(name, enabled_type.place) for name, enabled_type in matches.types_by_parent.items()),
        *_find_taken_later(cards, sections, matches),
    )
    names_by_place: dict[str, list[str]] = {}
    for name, place in taken_names:
        names_by_place.setdefault(place, []).append(name)
    for place, names in names_by_place.items():
        yield NameListSelector(place, {"address": tuple(names), "mdev_parent": tuple(names)})


def _find_taken_later(
    cards: Sequence[PciCard], sections: DeviceSections, matches: NovaMatches
) -> Iterator[_TakenName]:
    """Yield what the config may take once a driver or a card's VFs have appeared, as after a boot."""
    present = {function.address for card in cards for function in (*card.functions, *card.vfs.values())}
    listed_parents = [
        _TakenName(name, enabled_type.place)
        for enabled_type in sections.mdev_types
        for name in enabled_type.parents
    ]
    yield from (parent for parent in listed_parents if parent.name in present)

    # An absent address may be a future VF of a card on the same bus.
    listed_functions = [
        _TakenName(spec.address.single, spec.place) for spec in sections.specs if spec.address.single
    ]
    places_by_bus = {
        _bus(name): place for name, place in (*listed_parents, *listed_functions) if name not in present
    }
    default_nvidia_places = (
        enabled_type.place
        for enabled_type in sections.mdev_types
        if not enabled_type.parents and enabled_type.id.startswith("nvidia-")
    )
    default_nvidia_place = next(default_nvidia_places, None)
    for card in cards:
        function = card.function
        if (
            function
            and function.total_vfs
            and not card.vfs
            and (spec := matches.find_future_vf_spec(function))
        ):
            yield _TakenName(card.name, spec.place)
        if function and function.total_vfs and not (card.vfs or card.mdev_parents):
            # Only its VFs will show which types an NVIDIA card has, so it may have the default one.
            is_on_nvidia = card.is_nvidia_gpu and function.driver == "nvidia"
            if place := places_by_bus.get(_bus(card.name), default_nvidia_place if is_on_nvidia else None):
                yield _TakenName(card.name, place)


def _bus(address: str) -> str:
    """Return the domain and bus of a PCI address."""
    return address.rpartition(":")[0]

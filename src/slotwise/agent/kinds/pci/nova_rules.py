"""Turns what OpenStack's config files take on a machine into rules that name each function."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from slotwise.agent.config import AgentConfig
from slotwise.agent.config_rules import DeviceRule
from slotwise.agent.config_selectors import NameListSelector
from slotwise.agent.kinds.hooks import LifecycleHooks
from slotwise.agent.kinds.pci.cards import FUNCTION_ATTRIBUTES, PciCard
from slotwise.agent.kinds.pci.nova_exclusions import build_exclusions
from slotwise.agent.kinds.pci.nova_matches import NovaMatches
from slotwise.agent.kinds.pci.nvlink import NVLINK_ATTRIBUTES
from slotwise.hardware.machine import Machine
from slotwise.hardware.pci import PciFunction
from slotwise.openstack.nova.config.device_sections import DeviceSections
from slotwise.openstack.nova.config.device_spec import DeviceSpecEntry
from slotwise.openstack.nova.resource_names import PF, REMOTE_VF, UNIT_PRODUCT_ID, VF, custom_name

# A tag of one of these names would pass for a fact about the card.
_RESERVED_ATTRIBUTES = {
    *FUNCTION_ATTRIBUTES,
    *NVLINK_ATTRIBUTES,
    *("interface", "function", "shell", "socket", "cpuset", UNIT_PRODUCT_ID),
}


class _TakenFunction(NamedTuple):
    """A card's PF or VF, and the spec that takes it."""

    function: PciFunction
    spec: DeviceSpecEntry


class NovaTranslation:
    """An agent's config, with `devices_from` and `exclude_from` resolved for one machine.

    Attributes:
        config: The config, with the resulting rules and exclusions after its own.
        warnings: The ways in which Slotwise reads the files differently from OpenStack, or cannot obey them.
    """

    def __init__(self, root: Path, machine: Machine, cards: Sequence[PciCard], config: AgentConfig) -> None:
        self.config = config
        self.warnings: list[str] = []
        if sections := config.devices_from:
            matches = NovaMatches(root, machine, cards, sections)
            self.warnings += (*sections.warnings, *matches.warnings)
            rules: list[DeviceRule] = []
            for card in cards:
                rules += _build_mdev_rules(card, matches, sections)
                rules += self._build_function_rules(card, matches, sections)
            self.config = replace(config, devices=(*config.devices, *rules))
            self.warnings += _warn_of_unoffered_functions(cards, matches)
            self.warnings += _warn_of_clashes_with_nova(config, sections, rules)
        for excluding_sections in config.exclude_from:
            exclusions = build_exclusions(root, machine, cards, excluding_sections)
            self.config = replace(self.config, exclude=(*self.config.exclude, *exclusions))

    def _build_function_rules(
        self, card: PciCard, matches: NovaMatches, sections: DeviceSections
    ) -> Iterator[DeviceRule]:
        """Yield a rule for the whole card if it is taken, and one for each line and class that takes VFs."""
        taken = self._find_taken_functions(card, matches)
        if not taken:
            return
        self.warnings += _warn_of_pf_specs(card, taken, sections)
        self.warnings += _warn_of_vf_specs(card, taken, sections)
        traits, attributes = self._shared_traits_and_tags(card, [spec for _, spec in taken])
        attributes[UNIT_PRODUCT_ID] = taken[-1].function.product_id or ""
        groups: dict[tuple[str, str | None, bool], list[_TakenFunction]] = {}
        for member in taken:
            key = (member.spec.place, member.spec.resource_class, member.function is card.function)
            groups.setdefault(key, []).append(member)
        erasing_places = {spec.place for spec in sections.nvme_specs}
        for (place, resource_class, is_whole), members in groups.items():
            function, spec = members[0]
            yield DeviceRule(
                NameListSelector(place, {"address": tuple(member.function.address for member in members)}),
                offer_forms=("whole" if is_whole else "vfs",),
                resource_class=resource_class,
                traits=traits,
                attributes=attributes,
                hooks=LifecycleHooks(erase=True)
                if is_whole and place in erasing_places
                else LifecycleHooks(),
                pci_type=_pci_type(function, spec, is_whole=is_whole),
                keep_driver=not spec.managed,
                one_time_use=spec.one_time_use,
            )

    def _find_taken_functions(self, card: PciCard, matches: NovaMatches) -> list[_TakenFunction]:
        """Return the card's PF and VFs that a spec takes, with the PF first.

        On a managed host, a VF that is taken by its interface's name is left out with a warning. Its
        interface goes when it is prepared, and its rule would go too.
        """
        taken = []
        for function in card.pf_and_vfs:
            spec = matches.specs_by_address.get(function.address)
            if spec is None:
                continue
            if self.config.manage and function is not card.function and spec.devname in function.interfaces:
                self.warnings.append(
                    f"{spec.place}: a managed host cannot follow a VF by devname. "
                    f"Give address {function.address}"
                )
            else:
                taken.append(_TakenFunction(function, spec))
        return taken

    def _shared_traits_and_tags(
        self, card: PciCard, specs: list[DeviceSpecEntry]
    ) -> tuple[tuple[str, ...], dict[str, str]]:
        """Return the traits and tags that all of the specs have, since a card has only one set of each."""
        first = specs[0]
        differing = [
            spec for spec in specs if (set(spec.traits), spec.tags) != (set(first.traits), first.tags)
        ]
        if differing:
            self.warnings.append(
                f"{differing[0].place}: its traits or tags differ from those of {first.place} on {card.id}, "
                "which gets only those that all its parts share"
            )
        traits = tuple(trait for trait in first.traits if all(trait in spec.traits for spec in specs))
        tags = {
            name: value
            for name, value in first.tags.items()
            if name not in _RESERVED_ATTRIBUTES and all(spec.tags.get(name) == value for spec in specs)
        }
        return traits, tags


def _pci_type(function: PciFunction, spec: DeviceSpecEntry, *, is_whole: bool) -> str | None:
    """Return the type of the function's offer. A card without SR-IOV has none."""
    if is_whole:
        return PF if function.total_vfs else None
    return REMOTE_VF if spec.is_remote else VF


def _build_mdev_rules(card: PciCard, matches: NovaMatches, sections: DeviceSections) -> Iterator[DeviceRule]:
    """Yield a rule for each mdev type that is enabled on any of the card's parents."""
    types_by_parent = matches.types_by_parent
    taken_parents = [parent for parent in card.mdev_parents if parent.name in types_by_parent]
    for enabled_type in dict.fromkeys(types_by_parent[parent.name] for parent in taken_parents):
        parents = [parent for parent in taken_parents if types_by_parent[parent.name] == enabled_type]
        traits: tuple[str, ...] = ()
        if sections.is_cyborg_config and card.function:
            names_by_id = {mdev_type.id: mdev_type.name for mdev_type in parents[0].types}
            # Cyborg's trait has the second word of a name such as "GRID T4-2Q".
            short_name = (names_by_id[enabled_type.id] or enabled_type.id).split(" ")[:2][-1]
            traits = (custom_name(f"NVIDIA_{card.function.product_id}_{short_name}"),)
        yield DeviceRule(
            NameListSelector(enabled_type.place, {"mdev_parent": tuple(parent.name for parent in parents)}),
            offer_forms=("mdevs",),
            types=(enabled_type.id,),
            resource_class=enabled_type.resource_class,
            traits=traits,
        )


def _warn_of_pf_specs(card: PciCard, taken: list[_TakenFunction], sections: DeviceSections) -> Iterator[str]:
    """Yield a warning for each way of taking the card's PF that Nova refuses, or that is likely a mistake."""
    function, spec = taken[0]
    if function is not card.function:
        return
    if card.vfs:
        takes_vfs = len(taken) > 1
        if takes_vfs and sections.in_placement and not spec.tags.get("physical_network"):
            yield f"{spec.place}: takes {card.id} and its VFs, which Nova refuses. One excludes the other"
        elif not takes_vfs and not (spec.product_id or spec.address.single or spec.address.is_any):
            yield f"{spec.place}: takes {card.id} without its VFs. Only its full address brings them"
    if function.total_vfs and spec.is_remote:
        yield f"{spec.place}: Nova refuses remote_managed on a PF. Add the product_id of its VFs"


def _warn_of_vf_specs(card: PciCard, taken: list[_TakenFunction], sections: DeviceSections) -> Iterator[str]:
    """Yield a warning for each way of taking the card's VFs that Nova refuses, or that is a likely slip."""
    if sections.in_placement:
        vf_specs = [spec for function, spec in taken if function.pf and not spec.tags.get("physical_network")]
        for spec in vf_specs:
            if spec.resource_class != vf_specs[0].resource_class:
                yield f"{spec.place}: gives the VFs of {card.id} a second class, which Nova refuses"
            if spec.one_time_use:
                yield f"{spec.place}: Nova refuses one_time_use on a VF"
    for function, spec in taken:
        if function.pf and function.driver == "nvidia" and not function.total_vfs and not spec.managed:
            yield (
                f"{spec.place}: an NVIDIA VF that has a vGPU type counts as occupied. To have types set for "
                "each guest, select the card in YAML with `offer: vgpus`"
            )


def _warn_of_unoffered_functions(cards: Sequence[PciCard], matches: NovaMatches) -> Iterator[str]:
    """Yield a warning for the functions that Nova would hand out on their own, and Slotwise does not."""
    offerable = {function.address for card in cards for function in card.pf_and_vfs}
    gpus_by_companion = {companion.address: card.name for card in cards for companion in card.companions}
    warned_places = set()
    for address, spec in matches.specs_by_address.items():
        if gpu := gpus_by_companion.get(address):
            yield f"{spec.place}: {address} travels with the GPU {gpu}, so ask only for that"
        elif address not in offerable and spec.place not in warned_places:
            warned_places.add(spec.place)
            yield f"{spec.place}: bridges and management functions, such as {address}, are never offered"


def _warn_of_clashes_with_nova(
    config: AgentConfig, sections: DeviceSections, rules: list[DeviceRule]
) -> Iterator[str]:
    """Yield a warning for each way in which the rules get in the way of a Nova that shares the host."""
    if config.root != "nova":
        return
    if not sections.is_cyborg_config:
        if rules and not config.exclude_from:
            yield f"{config.source}: Nova may hand out these devices too. Name its config in exclude_from"
        for spec in sections.specs:
            if spec.reason_to_stay_with_nova:
                yield f"{spec.place}: {spec.reason_to_stay_with_nova}. Leave this line to Nova"

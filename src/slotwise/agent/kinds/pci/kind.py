"""The kind for PCI cards and mdev parents, which passes each unit to the provisioner for its form."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from slotwise.agent.config import AgentConfig
from slotwise.agent.config_rules import DeviceRule
from slotwise.agent.kinds.interface import Kind
from slotwise.agent.kinds.pci import gpu_resets, nvidia_cards, nvlink
from slotwise.agent.kinds.pci.card_context import CardContext, Provisioner
from slotwise.agent.kinds.pci.card_identity import identify_cards
from slotwise.agent.kinds.pci.cards import PciCard, find_cards
from slotwise.agent.kinds.pci.foreign_workloads import find_foreign_workloads
from slotwise.agent.kinds.pci.hgx.fabric import BoardFabric
from slotwise.agent.kinds.pci.hgx.fabric_choice import choose_fabric, find_board
from slotwise.agent.kinds.pci.nova_guests import NovaGuests, find_nova_guests
from slotwise.agent.kinds.pci.nova_rules import NovaTranslation
from slotwise.agent.kinds.pci.provisioners import (
    amd_partitions,
    fpga_images,
    mdevs,
    mig,
    vfs,
    vgpus,
    whole_card,
)
from slotwise.agent.kinds.pci.rule_selection import CardSelection, leave_excluded_companions
from slotwise.hardware.actuator import Hands
from slotwise.hardware.device_users import DeviceUsers
from slotwise.hardware.host_critical_devices import CriticalUses
from slotwise.hardware.machine import Machine
from slotwise.hardware.pci import PciFunction
from slotwise.model.errors import BadInput, DeviceFault, NotYet, SlotwiseError
from slotwise.model.hosts import Device, Offer
from slotwise.model.orders import Known, Unit
from slotwise.openstack.nova.resource_names import PCI_TYPES

_PROVISIONERS: tuple[Provisioner, ...] = (whole_card, fpga_images, vfs, mdevs, vgpus, mig, amd_partitions)
_SET_UP_STEPS = (
    nvlink.note_attributes,
    nvidia_cards.set_up_modes,
    gpu_resets.retry_overdue_resets,
    nvidia_cards.restore_persistence,
)
CONTAINER_ONLY_MODES = (*mig.MODES, amd_partitions.MODE)
"""The modes whose units are no PCI functions, so that nothing would let them go to a VM."""


class CardSummary(NamedTuple):
    """A summary of what the config makes of one card."""

    card: PciCard
    device: Device | None  # This is None if nothing of the card is offered.
    rule_labels: list[str]  # These are the labels of the rules that select any part of it.
    exclusion_labels: list[str]  # These are the labels of the exclusions that match any part of it.
    uses: list[str]  # These say what keeps it from being handed out whole.
    is_reset_between_projects: bool


class PciKind(Kind):
    """The machine's cards, as the config selects them.

    If `users` is given, a function with a foreign workload is withheld, like one that the host depends on.
    So is one that a guest of Nova's has.
    """

    def __init__(
        self,
        root: Path,
        machine: Machine,
        config: AgentConfig,
        critical_uses: CriticalUses,
        known_devices: Mapping[str, Known],
        held_units: Sequence[Unit],
        users: DeviceUsers | None = None,
        notes: Mapping[str, str] = {},
    ) -> None:
        super().__init__({}, root)
        held = {
            known.attributes["address"]: known.attributes
            for known in known_devices.values()
            if known.pinned and "address" in known.attributes
        }
        cards, self.suspected_ids = identify_cards(find_cards(machine, held, notes), known_devices)
        self._translation = NovaTranslation(root, machine, cards, config)
        self._config = config = self._translation.config
        cards = [leave_excluded_companions(card, config, held, notes) for card in cards]
        cards = nvidia_cards.with_nvml_readings(root, cards, config)
        cards = nvlink.with_nvlink_attributes(cards, known_devices, notes)
        self.host_attributes = nvlink.find_host_attributes(cards)
        selections = {card.id: CardSelection(card, config) for card in cards}
        units_by_card = {card.id: [unit for unit in held_units if unit.device == card.id] for card in cards}
        self.board = find_board(
            root, cards, selections, units_by_card, known_devices, notes, is_managed=config.manage
        )
        self.fabric = choose_fabric(self.board) if self.board else None
        if self.fabric:
            cards = list(map(self.fabric.adjust_card, cards))
        iommu_groups = _members_by_iommu_group(machine)
        whole_card_ids = {
            function.address: card.id
            for card in cards
            if selections[card.id].whole_rule and card.name not in self.suspected_ids
            for function in card.functions
        }
        workloads: dict[str, str] = {}
        nova_guests = NovaGuests()
        if users:
            nova_guests = find_nova_guests(root, cards, held_units, is_compute_node=config.root == "nova")
            for card in cards:
                workloads |= find_foreign_workloads(card, selections[card.id], units_by_card[card.id], users)
        host_uses = {**nova_guests.uses, **workloads, **critical_uses}
        self._contexts_by_id = {
            card.id: CardContext(
                root=root,
                host_name=config.name or machine.name,
                card=card,
                selection=selections[card.id],
                held_units=units_by_card[card.id],
                host_uses=host_uses,
                nova_guests=nova_guests,
                iommu_groups=iommu_groups,
                whole_card_ids=whole_card_ids,
                is_managed=config.manage,
                notes=notes,
            )
            for card in cards
        }
        self.card_summaries = [self._summarise(context) for context in self._contexts_by_id.values()]

    def discover(self) -> Iterator[Device]:
        return (summary.device for summary in self.card_summaries if summary.device)

    def find_warnings(self) -> list[str]:
        """Return the distinct warnings about OpenStack's config files and about NVIDIA cards."""
        warnings = list(self._translation.warnings)
        for context in self._contexts_by_id.values():
            warnings += nvidia_cards.find_warnings(context)
        if self.fabric:
            warnings += self.fabric.find_warnings()
        return list(dict.fromkeys(warnings))

    def set_up(self, hands: Hands) -> None:
        """Set the cards' modes and retry their overdue resets. An error waits until the last card."""
        steps: list[Callable[[Hands], None]] = [
            partial(step, context)
            for context in self._contexts_by_id.values()
            if context.card.name not in self.suspected_ids
            for step in _SET_UP_STEPS
        ]
        if self.fabric:
            steps.append(self.fabric.set_up)
        errors = []
        for step in steps:
            try:
                step(hands)
            except SlotwiseError as error:
                errors.append(error)
        if errors:
            raise errors[0]

    def prepare(self, unit: Unit, hands: Hands) -> None:
        context = self._require_context(unit)
        if fabric := self._find_fabric(context):
            fabric.prepare(context, unit, hands)
        if not unit.whole:
            gpu_resets.reset_before_split(context, hands)
        _choose_provisioner(context, unit).prepare(context, unit, hands)

    def clean(self, unit: Unit, hands: Hands) -> None:
        """Clean a unit, and then quarantine it if it is for one use only, or may have its tenant's data."""
        context = self._require_context(unit)
        if unit.whole and (fabric := self._find_fabric(context)):
            fabric.give_back(context, hands, was_used=not unit.is_new)
        _choose_provisioner(context, unit).clean(context, unit, hands)
        selection, function = context.selection, context.card.function
        rule = selection.whole_rule if unit.whole else selection.vf_rules.get(unit.slot)
        if rule and rule.one_time_use and _is_plain_function(unit):
            raise DeviceFault("it is one_time_use. Once you have cleaned it, restore it with --skip-cleaning")
        if rule and function and (function.is_storage or function.kind == "fpga"):  # No reset wipes either.
            rule.hooks.require_erased(unit, can_erase=unit.whole and function.kind == "nvme")

    def release(self, unit: Unit, hands: Hands) -> None:
        if context := self._contexts_by_id.get(unit.device):
            if unit.whole and (fabric := self._find_fabric(context)):
                fabric.give_back(context, hands, was_used=False)
            _choose_provisioner(context, unit).release(context, unit, hands)

    def _find_fabric(self, context: CardContext) -> BoardFabric | None:
        """Return the fabric that the agent looks after, if the card is one of its GPUs."""
        return self.fabric if self.fabric and context.card.name in self.fabric.board.gpus else None

    def _require_context(self, unit: Unit) -> CardContext:
        if unit.device not in self._contexts_by_id:
            raise NotYet("it is missing")
        return self._contexts_by_id[unit.device]

    def _summarise(self, context: CardContext) -> CardSummary:
        selection = context.selection
        return CardSummary(
            card=context.card,
            device=None if context.card.name in self.suspected_ids else self._build_device(context),
            rule_labels=list(dict.fromkeys(rule.selector.label for rule in selection.rules)),
            exclusion_labels=[exclusion.label for exclusion in selection.exclusions],
            uses=list(whole_card.describe_uses(context)),
            is_reset_between_projects=gpu_resets.is_reset_between_projects(context),
        )

    def _build_device(self, context: CardContext) -> Device | None:
        """Return the card as it is reported, or None if it has no offer."""
        offers = tuple(_build_offers(context))
        if not offers or (self.fabric and self.fabric.is_withheld(context.card.name)):
            return None
        if fabric := self._find_fabric(context):
            offers = tuple(fabric.adjust_offer(context.card.name, offer) for offer in offers)
        card, rules = context.card, context.selection.rules
        return Device(
            id=card.id,
            offers=offers,
            numa=card.numa,
            traits=tuple(sorted({trait for rule in rules for trait in rule.traits})),
            attributes=card.attributes | self._merge_rule_attributes(card, rules),
        )

    def _merge_rule_attributes(self, card: PciCard, rules: Sequence[DeviceRule]) -> dict[str, str]:
        """Return the attributes that the card's rules give it. Raise `BadInput` if two rules disagree."""
        first_rules_by_name: dict[str, DeviceRule] = {}
        for rule in rules:
            for name, value in rule.attributes.items():
                first_rule = first_rules_by_name.setdefault(name, rule)
                if first_rule.attributes[name] != value:
                    raise BadInput(
                        f"{self._config.source}: {first_rule.selector.label} and {rule.selector.label} give "
                        f"{card.id} different values of {name}. A device has one set of attributes: tell its "
                        "parts apart by `class`."
                    )
        return {name: rule.attributes[name] for name, rule in first_rules_by_name.items()}


def _members_by_iommu_group(machine: Machine) -> dict[int, list[PciFunction]]:
    """Return the functions of each IOMMU group, without its bridges."""
    members_by_group: dict[int, list[PciFunction]] = {}
    for function in machine.pci:
        if function.iommu_group is not None and function.kind != "bridge":
            members_by_group.setdefault(function.iommu_group, []).append(function)
    return members_by_group


def _build_offers(context: CardContext) -> Iterator[Offer]:
    """Yield the card's offers in every form."""
    for provisioner in _PROVISIONERS:
        for offer in provisioner.build_offers(context):
            if offer.whole:
                offer = fpga_images.adjust_whole_offer(context, offer)
                offer = nvidia_cards.adjust_whole_offer(context, offer)
            bar = offer.barred or context.nova_guests.find_bar(context.card, offer)
            yield replace(offer, barred=bar or gpu_resets.find_overdue_bar(context, offer))


def _is_plain_function(unit: Unit) -> bool:
    """Return whether the unit is a card or a VF as it is, and no FPGA image, mdev, vGPU or MIG instance."""
    return unit.type is None or unit.type in PCI_TYPES


def _choose_provisioner(context: CardContext, unit: Unit) -> Provisioner:
    if _is_plain_function(unit):
        return whole_card if unit.whole else vfs
    if unit.whole:
        return fpga_images
    if unit.mode == amd_partitions.MODE:
        return amd_partitions
    if unit.mode in mig.MODES:
        return mig
    return vgpus if context.card.is_nvidia_gpu else mdevs

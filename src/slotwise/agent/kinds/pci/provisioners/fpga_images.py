"""Hands out a whole FPGA that is programmed with one of the operator's images. Each image is a type."""

from collections.abc import Iterator

from msgspec.structs import replace

from slotwise.agent.kinds.hooks import command_variables
from slotwise.agent.kinds.pci.card_context import CardContext, require_rule
from slotwise.agent.kinds.pci.preconditions import require_idle
from slotwise.agent.kinds.pci.provisioners import whole_card
from slotwise.hardware import drivers
from slotwise.hardware.actuator import Hands
from slotwise.hardware.pci import XILINX, PciFunction, read_function
from slotwise.model.errors import InUse, NotYet
from slotwise.model.hosts import Offer
from slotwise.model.orders import Unit

_DRIVER_BIND_SECONDS = 10


def build_offers(context: CardContext) -> Iterator[Offer]:
    for offer in whole_card.build_offers(context):
        for image_name in require_rule(context.selection.whole_rule).images:
            yield replace(offer, type=image_name)


def adjust_whole_offer(context: CardContext, offer: Offer) -> Offer:
    """Return an offer of a whole card, corrected for an FPGA's flash memory and images.

    A card that is open is one occupied unit, however many images it has. So only the offer of the image
    that is held stays occupied, or else the offer without an image.
    """
    card = context.card
    if card.management_function and card.management_function in context.group_mates(*card.functions):
        offer = replace(offer, not_for_vm=f"{card.name} shares its IOMMU group with its management function")
    if card.function and (risk := _describe_flashing_risk(context, card.function)):
        # A card that is on VFIO already would reach a container whole too.
        offer = replace(
            offer, not_for_vm=risk, barred=offer.barred or (risk if card.function.on_vfio else None)
        )
    held_image = next((unit.type for unit in context.held_units if unit.whole), None)
    if require_rule(context.selection.whole_rule).images and offer.type != held_image:
        return replace(offer, occupied=())
    return offer


def prepare(context: CardContext, unit: Unit, hands: Hands) -> None:
    """Program the image once for each tenant and boot, and then prepare the whole card.

    The image is programmed even if it seems to be loaded, since any image can claim any function's id.
    """
    if _programmed_note_key(unit) not in hands.notes and not unit.adopted:
        _program_image(context, unit, hands)
        hands.notes[_programmed_note_key(unit)] = "done"
    current, surveyed = read_function(context.root, context.card.name), context.card.function
    if unit.attach == "vm" and surveyed and not current.on_vfio and current.fpga != surveyed.fpga:
        raise NotYet("its new function is to be reported first, since VFIO hides it")
    whole_card.prepare(context, unit, hands)


def clean(context: CardContext, unit: Unit, hands: Hands) -> None:
    whole_card.clean(context, unit, hands)


def release(context: CardContext, unit: Unit, hands: Hands) -> None:
    whole_card.release(context, unit, hands)
    hands.notes.pop(_programmed_note_key(unit), None)


def _describe_flashing_risk(context: CardContext, function: PciFunction) -> str | None:
    """Return a sentence if a tenant could flash the card through VFIO, and so change it for later tenants."""
    if require_rule(context.selection.whole_rule).allow_flashing or not _has_management_engine(function):
        return None
    return (
        f"through VFIO, a tenant would get the management engine of {function.address}, and could flash the "
        "card. Offer its VFs, or give its rule `allow_flashing: true`"
    )


def _has_management_engine(function: PciFunction) -> bool:
    """Return whether this is the PF of an FPGA of Intel's design. Xilinx cards have a function apart."""
    return (
        function.fpga is not None
        and function.vendor_id != XILINX
        and not function.fpga.role
        and not function.pf
    )


def _program_image(context: CardContext, unit: Unit, hands: Hands) -> None:
    """Put the idle card on its host driver, and run the command of the unit's image."""
    rule, address = require_rule(context.selection.whole_rule), context.card.name
    if unit.type not in rule.images:
        raise InUse(f"{rule.selector.label} no longer has the image {unit.type}")

    def is_on_host_driver() -> bool:
        function = read_function(context.root, address)
        return bool(function.driver) and not function.on_vfio

    require_idle(context.root, [address, *whole_card.read_current_vfs(context)])
    if not is_on_host_driver():
        drivers.bind_to_host_driver(hands, address)
    error = NotYet(f"{address} has no host driver to program it with")
    hands.expect(is_on_host_driver, error, _DRIVER_BIND_SECONDS)
    hands.run(rule.images[unit.type], command_variables(unit, address), rule.hooks.timeout_seconds)


def _programmed_note_key(unit: Unit) -> str:
    return f"image of {unit.grant} {unit.device}"

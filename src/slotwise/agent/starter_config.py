"""The commented config that `slotwise init` writes, with a suggested rule for each model of card."""

import json

from slotwise.agent.config_rules import OfferForm
from slotwise.agent.kinds.pci.cards import PciCard, find_cards
from slotwise.agent.kinds.pci.rule_selection import finest_offer_form
from slotwise.hardware.machine import Machine
from slotwise.model.id_ranges import format_ranges

_HEAD = """\
# What this host offers to Slotwise. Check the effect with `slotwise discover`.

name: {name}

# Let the agent bind drivers, make VFs and mdevs, and clean devices between tenants. It must run as root.
# manage: true

# For requests that choose hosts, such as `hosts: {{where: {{rack: r1}}}}`.
# attributes: {{rack: r1}}
# traits: [CUSTOM_LIQUID_COOLED]

# Kept for the host itself, spread evenly over the NUMA nodes. The rest is offered.
reserve:
  cpus: {cpus}
  memory_mb: {memory_mb}

# CPUs to offer as PCPU, in whole cores that no two workloads share. List all the threads of each core.
# dedicated: [{dedicated}]

# No device is offered unless a rule here selects it. Uncomment those that workloads may have.
#   match:  kind, vendor_id, product_id, pci_class, address, interface, driver, mdev_parent
#   offer:  whole, vfs, mdevs, partitions, vgpus, mig, or a list of them; `types` narrows mdevs, vgpus and mig
#   class, traits, attributes:  what requests will ask for
#   vfs: how many to make; erase: true for an NVMe drive; prepare, clean: commands of your own
#   mixed_sizes: true for NVIDIA vGPUs of several sizes; images: a command for each image of an FPGA
devices:
"""
_TAIL = """
# Never offered, whatever the rules above say.
exclude:
  # - {address: "0000:00:00.0"}
"""
_NOUNS = {"gpu": "GPU", "fpga": "FPGA", "nic": "NIC", "nvme": "NVMe drive", "nvswitch": "NVSwitch"}
# These are processing accelerators, co-processors and encryption controllers.
_ACCELERATOR_CLASSES = ("12", "0b40", "10")
_MAX_RESERVED_CPUS = 4
_MAX_RESERVED_MEMORY_MB = 8192


def build_starter_config(machine: Machine) -> str:
    """Return the text of a config for this machine, which offers no device until a rule is uncommented."""
    cpus = sum(len(node.cpus) for node in machine.numa)
    memory_mb = sum(node.memory_mb or 0 for node in machine.numa if node.cpus)
    head = _HEAD.format(
        name=json.dumps(machine.name),
        cpus=min(cpus // 4, _MAX_RESERVED_CPUS),
        memory_mb=min(memory_mb // 8, _MAX_RESERVED_MEMORY_MB),
        dedicated=format_ranges(_suggest_dedicated_cpus(machine)),
    )
    cards_by_rule: dict[tuple[str, OfferForm], list[PciCard]] = {}
    for card in filter(is_notable, find_cards(machine)):
        cards_by_rule.setdefault((_format_selector(card), finest_offer_form(card)), []).append(card)
    rules = "".join(_format_rule(selector, form, cards) for (selector, form), cards in cards_by_rule.items())
    return head + (rules or "  # - match: {kind: gpu}  # this machine has none\n") + _TAIL


def _suggest_dedicated_cpus(machine: Machine) -> list[int]:
    """Return the later half of each node's cores, which leaves the earlier ones to share and to reserve."""
    return [cpu for node in machine.numa for core in node.cores[(len(node.cores) + 1) // 2 :] for cpu in core]


def is_notable(card: PciCard) -> bool:
    """Return whether the card is the sort of thing that people hand out, and not part of the chipset."""
    function = card.function
    if function is None or function.kind != "other" or function.on_vfio or function.total_vfs:
        return True
    return (function.pci_class or "").startswith(_ACCELERATOR_CLASSES) or bool(card.mdev_parents)


def _format_rule(selector: str, form: OfferForm, cards: list[PciCard]) -> str:
    """Return a rule as commented YAML, under a line that lists the cards that it would select."""
    first_card = cards[0]
    text = (
        f"\n  # {_format_title(first_card)}: {', '.join(card.id for card in cards)}\n"
        f"  # - match: {{{selector}}}\n"
        f"  #   offer: {form}\n"
    )
    if form == "whole" and first_card.function and first_card.function.kind == "nvme":
        text += "  #   erase: true  # after each tenant, with `manage`; false hands its data on to the next\n"
    return text


def _format_selector(card: PciCard) -> str:
    """Return YAML keys that select the card's model, or the card alone if its model is unknown."""
    if card.function is None:
        return f"mdev_parent: {json.dumps(card.id)}"
    if card.function.vendor_id and card.function.product_id:
        return f'vendor_id: "{card.function.vendor_id}", product_id: "{card.function.product_id}"'
    return f'address: "{card.id}"'


def _format_title(card: PciCard) -> str:
    if card.function is None:
        return "mdev parent"
    noun, product = _NOUNS.get(card.function.kind, "device"), card.function.product
    return f"{noun} {product}" if product else noun

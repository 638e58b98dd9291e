"""Prints what `slotwise discover` found as a tree of NUMA nodes, PCIe switches, cards and their offers."""

from collections.abc import Iterator, Sequence
from itertools import groupby

from rich.console import Console
from rich.text import Text
from rich.tree import Tree

from slotwise.agent.kinds.pci.kind import CardSummary
from slotwise.agent.kinds.pci.provisioners.mdevs import offered_type_name
from slotwise.agent.starter_config import is_notable
from slotwise.agent.survey import Survey
from slotwise.cli.output.phrases import class_and_type
from slotwise.cli.output.terminal import print_line, printable
from slotwise.model.hosts import Device, Offer

_MOST_CHIPSET_FUNCTIONS_SHOWN = 12  # So few of them do not bury the cards that matter.
_UNLIMITED_WIDTH = 10_000


def print_survey(survey: Survey, *, everything: bool) -> None:
    """Print the tree and a summary. Unless `everything`, a large number of chipset functions is left out."""
    findings = [
        finding
        for finding in survey.card_summaries
        if finding.device or finding.exclusion_labels or is_notable(finding.card)
    ]
    if everything or len(survey.card_summaries) - len(findings) <= _MOST_CHIPSET_FUNCTIONS_SHOWN:
        findings = survey.card_summaries
    console = Console(highlight=False)
    if not console.is_terminal:
        console.width = _UNLIMITED_WIDTH
    console.print(_build_tree(survey, findings))
    print_line()
    _print_summary(survey, hidden_count=len(survey.card_summaries) - len(findings))


def _build_tree(survey: Survey, findings: Sequence[CardSummary]) -> Tree:
    """Return a tree of these PCI cards, and of all the host's devices of other kinds."""
    host = survey.host
    tree = Tree(_label(f"{host.name}  {_format_amounts(host.resources)}".strip(), "bold"))
    branch_by_node = {
        node.id: tree.add(_label(f"NUMA node {node.id}  {_format_amounts(node.totals)}".strip(), "bold"))
        for node in host.numa
    }
    for numa, findings_on_node in groupby(
        sorted(findings, key=_tree_order), lambda finding: finding.card.numa
    ):
        node_branch = tree.add(_label("NUMA node unknown", "bold")) if numa is None else branch_by_node[numa]
        for switch, findings_on_switch in groupby(findings_on_node, _pcie_switch):
            parent = node_branch.add(_label(f"PCIe switch {switch}")) if switch else node_branch
            for finding in findings_on_switch:
                card_branch = parent.add(_label(_card_title(finding), "green" if finding.device else ""))
                for line in _card_details(finding):
                    card_branch.add(_label(line, "" if finding.device else "dim"))
    for device in host.devices:
        if survey.kind_names[device.id] == "pci":
            continue
        parent = tree if device.numa is None else branch_by_node[device.numa]
        title = f"{device.id}  {device.attributes.get('product', '')}".strip()
        device_branch = parent.add(_label(title, "green"))
        for line in _device_details(device):
            device_branch.add(_label(line))
    return tree


def _print_summary(survey: Survey, *, hidden_count: int) -> None:
    host = survey.host
    if kubernetes_ids := [device.id for device in host.devices if device.allocator == "kubernetes"]:
        allocated = "this host" if host.allocator == "kubernetes" else ", ".join(kubernetes_ids)
        print_line(f"Kubernetes allocates {allocated}.")
    non_pci_count = sum(kind != "pci" for kind in survey.kind_names.values())
    summary = f"Offered: {len(host.devices)} of {len(survey.card_summaries) + non_pci_count} devices."
    if hidden_count:
        summary += f" --all lists the {hidden_count} chipset functions too."
    if not host.devices:
        summary += " A config selects them: `slotwise init` writes one."
    print_line(summary)


def _tree_order(finding: CardSummary) -> tuple[bool, int, str]:
    """Sort cards by NUMA node, with those on no known node last, and then by PCIe switch."""
    numa = finding.card.numa
    return numa is None, numa or 0, _pcie_switch(finding)


def _pcie_switch(finding: CardSummary) -> str:
    function = finding.card.function
    return (function.pcie_switch or "") if function else ""


def _card_title(finding: CardSummary) -> str:
    function = finding.card.function
    if function is None:
        return f"{finding.card.id}  mdev parent"
    words = (
        function.address,
        f"class {function.pci_class or 'unknown'}" if function.kind == "other" else function.kind,
        f"[{function.vendor_id or '????'}:{function.product_id or '????'}]",
        function.product or function.vendor,
        function.driver and f"driver {function.driver}",
        ",".join(function.interfaces),
    )
    return "  ".join(filter(None, words))


def _card_details(finding: CardSummary) -> Iterator[str]:
    """Yield the lines under a card: what it offers, or could offer, and what stands in the way."""
    card = finding.card
    if finding.device:
        yield f"selected by {', '.join(finding.rule_labels)}"
        yield from _device_details(finding.device)
    else:
        if card.function and card.function.total_vfs:
            yield f"{len(card.vfs)} of {card.function.total_vfs} VFs enabled"
        type_names = [
            offered_type_name(mdev_type) for parent in card.mdev_parents for mdev_type in parent.types
        ]
        if type_names:
            yield f"mdev types: {', '.join(dict.fromkeys(type_names))}"
    if finding.exclusion_labels:
        yield f"{'partly ' if finding.device else ''}excluded by {', '.join(finding.exclusion_labels)}"
    if card.companions:
        yield f"travels with {', '.join(companion.address for companion in card.companions)}"
    if card.left_behind:
        yield f"leaves behind {', '.join(companion.address for companion in card.left_behind)}"
    yield from (f"in use: {use}" for use in finding.uses)


def _device_details(device: Device) -> Iterator[str]:
    if device.fault:
        yield f"unhealthy: {device.fault}"
    for offer in device.offers:
        line = _describe_offer(offer)
        if offer.barred:
            line += f"; to nobody now: {offer.barred}"
        elif offer.not_for_vm:
            line += f"; not to a VM: {offer.not_for_vm}"
        yield line


def _describe_offer(offer: Offer) -> str:
    kind = class_and_type(offer)
    if offer.whole:
        return f"offers {kind}, whole, occupied" if offer.occupied else f"offers {kind}, whole"
    occupied = f", {len(offer.occupied)} occupied" if offer.occupied else ""
    return f"offers {kind}, {len(offer.slots)} {'VFs' if offer.mode == 'vfs' else 'units'}{occupied}"


def _format_amounts(resources: dict[str, int]) -> str:
    return " ".join(f"{name}={amount}" for name, amount in resources.items())


def _label(line: str, style: str = "") -> Text:
    return Text(printable(line), style)

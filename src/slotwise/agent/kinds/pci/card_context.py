"""What every provisioner is given about a card, the interface that it has, and the helpers that all share."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, Protocol

from slotwise.agent.config_rules import DeviceRule
from slotwise.agent.kinds.pci.cards import PciCard
from slotwise.agent.kinds.pci.nova_guests import NovaGuests
from slotwise.agent.kinds.pci.rule_selection import CardSelection
from slotwise.hardware.actuator import Hands
from slotwise.hardware.host_critical_devices import CriticalUses
from slotwise.hardware.pci import PciFunction
from slotwise.model.errors import DeviceFault, InUse
from slotwise.model.handles import Handle
from slotwise.model.hosts import Offer
from slotwise.model.orders import Unit


class CardContext(NamedTuple):
    """A card and its surroundings, as one survey has found them."""

    root: Path
    host_name: str
    card: PciCard
    selection: CardSelection
    held_units: Sequence[Unit]  # These are the units that claims hold on this card.
    host_uses: CriticalUses  # This says, by address, how the host or a foreign workload uses a function.
    nova_guests: NovaGuests  # Their uses are among the `host_uses` too.
    iommu_groups: Mapping[int, Sequence[PciFunction]]  # These are each group's members, without bridges.
    whole_card_ids: Mapping[str, str]  # This has the card's id for each function of a card offered whole.
    is_managed: bool
    notes: Mapping[str, str]  # These are the journal's notes from before the survey.

    def group_mates(self, *functions: PciFunction) -> list[PciFunction]:
        """Return the other members of these functions' IOMMU groups."""
        groups = {function.iommu_group for function in functions if function.iommu_group is not None}
        members = (member for group in sorted(groups) for member in self.iommu_groups[group])
        return [member for member in members if member not in functions]


class Provisioner(Protocol):
    """A module that hands out cards in one form. Its steps mean what those of `Kind` do."""

    def build_offers(self, context: CardContext) -> Iterable[Offer]: ...
    def prepare(self, context: CardContext, unit: Unit, hands: Hands) -> None: ...
    def clean(self, context: CardContext, unit: Unit, hands: Hands) -> None: ...
    def release(self, context: CardContext, unit: Unit, hands: Hands) -> None: ...


def require_rule(rule: DeviceRule | None) -> DeviceRule:
    """Return the rule that selects a unit, or raise `DeviceFault` if there is none."""
    if rule is None:
        raise DeviceFault("no rule of the config selects it any more, so nothing says how to treat it")
    return rule


def find_unmanaged_bar(context: CardContext, rule: DeviceRule) -> str | None:
    """Return why the rule's units must go to nobody while the host is not managed, if they must not.

    Only a managed host holds a unit back after its release, as a drive or a one-time device needs.
    """
    if rule.one_time_use and not context.is_managed:
        return f"{rule.selector.label} makes it one_time_use, which needs `manage: true`"
    if context.card.function and context.card.function.is_storage:
        return rule.hooks.find_drive_bar(is_managed=context.is_managed)
    return None


def require_may_rebind(rule: DeviceRule, address: str) -> None:
    """Raise `InUse` if the rule forbids moving a function to VFIO."""
    if rule.keep_driver:
        raise InUse(
            f"{address} is on no VFIO driver, and {rule.selector.label} says that it is not `managed`"
        )


def visible_devices_variables(uuids: str) -> dict[str, str]:
    """Return the variables that name NVIDIA devices to CUDA, and to NVIDIA's container toolkit."""
    return {"CUDA_VISIBLE_DEVICES": uuids, "NVIDIA_VISIBLE_DEVICES": uuids}


def build_pci_handle(
    function: PciFunction, companions: Sequence[PciFunction] = (), *, keep_driver: bool = False
) -> Handle:
    """Return the handle of a function, with the companions that go with it."""
    members = (function, *companions)
    is_nvidia_vf = bool(function.pf) and function.driver == "nvidia"
    rocm_uuid = function.amd_gpu.uuid if function.amd_gpu else None
    nodes = (node for member in members for node in (*member.device_nodes, *member.shared_nodes))
    return Handle(
        "pci",
        prepared=all(member.on_vfio for member in members) and not function.vfs,
        address=function.address,
        companions=tuple(companion.address for companion in companions),
        parent=function.pf,
        iommu_group=function.iommu_group,
        keep_driver=keep_driver or is_nvidia_vf,
        device_nodes=tuple(dict.fromkeys(nodes)),
        interfaces=function.interfaces,
        variables={"ROCR_VISIBLE_DEVICES": rocm_uuid} if rocm_uuid else {},
    )

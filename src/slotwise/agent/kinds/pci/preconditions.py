"""The checks that must pass before a function is given to a VM, or taken from whoever has it."""

from collections.abc import Collection, Iterable, Sequence
from contextlib import nullcontext
from pathlib import Path

from slotwise.agent.kinds.pci.card_context import CardContext
from slotwise.hardware.device_users import YIELDING_DAEMONS, DeviceUsers
from slotwise.hardware.host_critical_devices import read_critical_uses
from slotwise.hardware.mdev import read_mdev_parents
from slotwise.hardware.nvidia import nvml
from slotwise.hardware.pci import PciFunction, read_function
from slotwise.model.errors import NotYet

_DRIVERS_WITHOUT_DMA = (None, "pci-stub")


def has_dma_driver(function: PciFunction) -> bool:
    """Return whether the function is on a host driver that keeps VFIO from using its IOMMU group."""
    return not function.on_vfio and function.driver not in _DRIVERS_WITHOUT_DMA


def describe_missing_iommu(function: PciFunction) -> str | None:
    """Return a sentence if the function has no IOMMU group, without which no VM can have it."""
    if function.iommu_group is None:
        return f"{function.address} has no IOMMU group: the IOMMU is off"
    return None


def find_group_blocker(context: CardContext, functions: Sequence[PciFunction]) -> str | None:
    """Return why the IOMMU groups of a card's functions cannot go to a VM, or None if they can.

    Another member is no obstacle if it is offered whole, since it then goes to VFIO with its group.
    """
    for mate in filter(has_dma_driver, context.group_mates(*functions)):
        cause = context.host_uses.get(mate.address)
        if not cause and mate.address not in context.whole_card_ids:
            cause = f"it is on driver {mate.driver}, and not offered"
        if cause:
            return (
                f"{functions[0].address} shares IOMMU group {mate.iommu_group} with {mate.address}: {cause}"
            )
    return describe_missing_iommu(functions[0])


def require_idle(root: Path, addresses: Iterable[str], ignoring: Collection[str] = ()) -> None:
    """Raise `NotYet` if anything uses one of these PCI functions, except processes named in `ignoring`.

    This reads the machine again, since the last survey may be seconds old.
    """
    functions = [read_function(root, address) for address in addresses]
    critical_uses = read_critical_uses(root)
    first_mdevs = {parent.name: parent.live[0].uuid for parent in read_mdev_parents(root) if parent.live}
    for function in functions:
        if function.address in critical_uses:
            raise NotYet(critical_uses[function.address])
        if function.in_use:
            raise NotYet(f"{function.address} {function.in_use}")
        if function.address in first_mdevs:
            raise NotYet(f"{function.address} carries mdev {first_mdevs[function.address]}")
    users, ignored = DeviceUsers(root), {*ignoring, *YIELDING_DAEMONS}
    is_seen_by_nvml = any(function.driver == "nvidia" for function in functions)
    # The agent's own use of NVML, in another thread, must not be taken for a user.
    with nvml.library.exclusive_access() if is_seen_by_nvml else nullcontext():
        for function in functions:
            nodes = function.device_nodes
            if use := users.find_user(nodes, ignored) or users.find_disk_user(function.address, *nodes):
                raise NotYet(use)

"""Groups a machine's PCI functions into cards. A card is what the ledger calls a device."""

from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from slotwise.agent.config_selectors import DeviceFacts
from slotwise.agent.kinds.pci.companions import HeldAttributes, is_companion
from slotwise.hardware.amdgpu import AmdGpu
from slotwise.hardware.health.faults import HardwareFault
from slotwise.hardware.machine import Machine
from slotwise.hardware.mdev import MdevParent
from slotwise.hardware.nvidia.nvml import NvmlGpu, VgpuType
from slotwise.hardware.nvidia.vgpu import VgpuCarrier
from slotwise.hardware.pci import NVIDIA, XILINX, PciFunction
from slotwise.hardware.pci_bars import BarSizes
from slotwise.model.bars import BAR_SIZES, VF_BAR_SIZES, format_bar_sizes
from slotwise.model.base import Value
from slotwise.model.hosts import COMPANION_GROUPS

# These fields of a card's function are reported as attributes of the device.
FUNCTION_ATTRIBUTES = (
    *("kind", "vendor_id", "product_id", "pci_class", "vendor", "product", "serial", "address"),
    *("driver", "iommu_group", "pcie_root", "pcie_switch", "pcie_path"),
)


class PciCard(Value, frozen=True):
    """A physical function with all that belongs to it, or an mdev parent that is not on PCI."""

    id: str  # This is its name, unless it is held and has moved.
    name: str  # This is its present address, or the name of the mdev parent.
    function: PciFunction | None
    numa: int | None
    companions: tuple[PciFunction, ...] = ()  # These go wherever a GPU goes, as its audio function does.
    left_behind: tuple[PciFunction, ...] = ()  # These are the companions that the config keeps for the host.
    vfs: dict[int, PciFunction] = {}  # These are by index.
    bars: dict[str, BarSizes] = {}  # These are those of its function and companions, by address.
    mdev_parents: tuple[MdevParent, ...] = ()
    carriers: tuple[VgpuCarrier, ...] = ()
    management_function: PciFunction | None = None  # An FPGA may have one, and no tenant gets it.
    remembered: dict[str, str] = {}  # Its host driver gave these attributes before it went to VFIO.
    gpu: NvmlGpu | None = None  # This is what NVML last said of it.
    nvlink_attributes: dict[str, str] = {}
    nvml_problem: str | None = None
    nvml_faults: tuple[HardwareFault, ...] = ()  # NVML shows these now.
    is_unreadable_alone: bool = False  # NVML reads other GPUs, but not this one.

    @property
    def is_nvidia_gpu(self) -> bool:
        return self.function is not None and (self.function.vendor_id, self.function.kind) == (NVIDIA, "gpu")

    @property
    def amd_gpu(self) -> AmdGpu | None:
        return self.function.amd_gpu if self.function else None

    @property
    def vgpu_types(self) -> list[VgpuType]:
        """The card's vGPU types, in the order of their ids.

        Sysfs lists all of the types only if vGPUs are mdevs, and only NVML has their sizes and positions.
        """
        sysfs_types = {vgpu_type.id: vgpu_type for carrier in self.carriers for vgpu_type in carrier.types}
        nvml_types = {vgpu_type.id: vgpu_type for vgpu_type in self.gpu.vgpu_types} if self.gpu else {}
        if any(carrier.mediated for carrier in self.carriers):
            types_by_id = sysfs_types | {
                type_id: replace(sysfs_types[type_id], size=nvml_type.size, starts=nvml_type.starts)
                for type_id, nvml_type in nvml_types.items()
                if type_id in sysfs_types
            }
        else:
            types_by_id = nvml_types or sysfs_types
        return [types_by_id[type_id] for type_id in sorted(types_by_id)]

    @property
    def functions(self) -> tuple[PciFunction, ...]:
        """The functions that a tenant of the whole card gets."""
        return (self.function, *self.companions) if self.function else ()

    @property
    def pf_and_vfs(self) -> tuple[PciFunction, ...]:
        """The functions that can be handed out on their own."""
        return (self.function, *self.vfs.values()) if self.function else ()

    @property
    def attributes(self) -> dict[str, str]:
        """The discovered attributes that are reported for the card."""
        if self.function is None:
            return {}
        values = {name: getattr(self.function, name) for name in FUNCTION_ATTRIBUTES}
        values["interface"] = next(iter(self.function.interfaces), None)
        values["xgmi_hive"] = self.amd_gpu.xgmi_hive if self.amd_gpu else None
        values |= self.nvlink_attributes
        groups = {companion.iommu_group for companion in self.companions} - {None, self.function.iommu_group}
        values[COMPANION_GROUPS] = ",".join(sorted(map(str, groups))) or None
        bars = [self.bars.get(function.address, BarSizes()) for function in self.functions]
        values[BAR_SIZES] = format_bar_sizes(size for sizes in bars for size in sizes.function) or None
        values[VF_BAR_SIZES] = format_bar_sizes(bars[0].each_vf) or None
        if fpga := self.function.fpga:
            values |= {"function": fpga.function, "shell": fpga.shell}
        return {name: str(value) for name, value in values.items() if value is not None} | self.remembered

    def facts(self, function: PciFunction | None) -> DeviceFacts:
        """Return what a selector can test about one of the card's functions, or about a card without one."""
        name = function.address if function else self.name
        facts = {"mdev_parent": [name] if any(parent.name == name for parent in self.mdev_parents) else []}
        if function:
            for key in ("kind", "vendor_id", "product_id", "pci_class", "address", "driver"):
                value = getattr(function, key)
                facts[key] = [value] if value else []
            facts["interface"] = list(function.interfaces)
        if function is self.function:
            facts |= {key: [value] for key, value in self.remembered.items()}
        return facts


def find_cards(
    machine: Machine, held: HeldAttributes | None = None, notes: Mapping[str, str] = {}
) -> list[PciCard]:
    """Return the machine's cards, and then its mdev parents that are not on PCI.

    Bridges are on no card. VFs, companions and management functions are part of another function's card.
    """
    functions = {function.address: function for function in machine.pci}
    parents = {parent.name: parent for parent in machine.mdev}
    carriers = {carrier.address: carrier for carrier in machine.vgpu}
    fpgas = [function for function in machine.pci if function.fpga and not function.pf]
    management_functions = [function for function in fpgas if _is_management_function(function, fpgas)]
    management_by_slot = {_pci_slot(function): function for function in management_functions}

    companions_by_gpu: dict[str, list[PciFunction]] = {}
    main_functions = []
    for function in machine.pci:
        first_function = functions.get(f"{_pci_slot(function)}.0", function)
        if first_function is not function and is_companion(function, first_function, held or {}, notes):
            companions_by_gpu.setdefault(first_function.address, []).append(function)
        elif (
            function.kind != "bridge"
            and function.pf not in functions
            and function not in management_functions
        ):
            main_functions.append(function)

    def build_card(function: PciFunction) -> PciCard:
        vfs = {index: functions[address] for index, address in function.vfs.items() if address in functions}
        addresses = [function.address, *(vf.address for vf in vfs.values())]
        companions = tuple(companions_by_gpu.get(function.address, ()))
        return PciCard(
            id=function.address,
            name=function.address,
            function=function,
            numa=machine.resolve_numa_node(function.numa),
            companions=companions,
            vfs=vfs,
            bars={
                part.address: machine.bars.get(part.address, BarSizes()) for part in (function, *companions)
            },
            mdev_parents=tuple(parents[address] for address in addresses if address in parents),
            carriers=tuple(carriers[address] for address in addresses if address in carriers),
            management_function=management_by_slot.get(_pci_slot(function)),
        )

    non_pci_cards = [
        PciCard(
            id=name, name=name, function=None, numa=machine.resolve_numa_node(None), mdev_parents=(parent,)
        )
        for name, parent in parents.items()
        if name not in functions
    ]
    return [*map(build_card, main_functions), *non_pci_cards]


def _pci_slot(function: PciFunction) -> str:
    """Return the function's address without its function number."""
    return function.address.rpartition(".")[0]


def _is_management_function(function: PciFunction, fpgas: Sequence[PciFunction]) -> bool:
    """Return whether an FPGA's function is the one through which the host manages a Xilinx card.

    Its driver marks it. Without a driver, it is the one beside a user function, whose product id is one
    above its own.
    """
    if function.fpga and function.fpga.role:
        return function.fpga.role == "management"
    siblings = [fpga for fpga in fpgas if _pci_slot(fpga) == _pci_slot(function) and fpga is not function]
    sibling_roles = {sibling.fpga.role for sibling in siblings if sibling.fpga}
    next_id = f"{int(function.product_id or '0', 16) + 1:04x}"
    has_next_id = function.vendor_id == XILINX and any(sibling.product_id == next_id for sibling in siblings)
    return "management" not in sibling_roles and ("user" in sibling_roles or has_next_id)

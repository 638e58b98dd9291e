"""The checks of `slotwise doctor`: whether a machine can hand out what its config offers."""

import os
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path

from slotwise.agent.config import AgentConfig
from slotwise.agent.containers.checks import check_containers
from slotwise.agent.doctor_checks import DoctorCheck
from slotwise.agent.hgx_checks import check_hgx
from slotwise.agent.kinds.pci.gpu_resets import find_blocking_monitors
from slotwise.agent.kinds.pci.kind import CONTAINER_ONLY_MODES
from slotwise.agent.libvirt.checks import check_virtualization
from slotwise.agent.survey import Survey, survey_machine
from slotwise.hardware import sysfs
from slotwise.hardware.device_users import DRIVER_DAEMONS, DeviceUsers
from slotwise.model.errors import BadInput
from slotwise.model.hosts import Device

_GENERAL_REMEDY = "Remove that cause, or exclude the device in the config."
_GROUP_REMEDY = "Offer the other members too, bind them to pci-stub, or move the card to a slot with ACS."


def run_checks(root: Path, read_config: Callable[[], AgentConfig]) -> Iterator[DoctorCheck]:
    """Yield the result of each check that applies to the machine. A bad config is the only result."""
    try:
        surveyed = survey_machine(root, read_config())
    except BadInput as error:
        yield DoctorCheck("fault", "config", error.detail)
        return
    yield from _check_config(surveyed)
    has_iommu = any(function.iommu_group is not None for function in surveyed.machine.pci)
    yield _check_iommu(root, has_iommu)
    if has_iommu:
        yield _check_vfio_module(root, surveyed.config)
    yield from _check_devices(surveyed, has_iommu)
    if root == Path("/"):  # A copied tree has no libraries.
        yield from check_containers(root, surveyed)
    if surveyed.config.manage:
        yield from _check_gpu_resets(root, surveyed)
        yield from _check_privileges(surveyed.config)
        yield from _check_programs(surveyed.config)
    yield from check_hgx(root, surveyed)
    if root == Path("/"):  # No program of a copied tree is run.
        yield from check_virtualization(root, surveyed)


def _check_config(surveyed: Survey) -> Iterator[DoctorCheck]:
    """Check that the config offers something, and pass on the survey's warnings about it."""
    config, count = surveyed.config, len(surveyed.host.devices)
    if count:
        devices = "1 device" if count == 1 else f"{count} devices"
        management = "managed" if config.manage else "not managed, so no device is prepared or cleaned"
        yield DoctorCheck("ok", "config", f"{config.source} offers {devices}; the host is {management}")
    else:
        remedy = "Run `slotwise init`, and uncomment some."
        yield DoctorCheck("warning", "config", f"{config.source} offers no device", remedy)
    for warning in surveyed.warnings:
        if "slotwise doctor" not in warning:  # Another check covers a warning that points here.
            remedy = "`slotwise discover --all` shows what each rule selects."
            yield DoctorCheck("warning", "config", warning, remedy)


def _check_iommu(root: Path, has_iommu: bool) -> DoctorCheck:
    """Say whether the IOMMU is on. If it is off, say whether the kernel or the firmware must change."""
    if has_iommu:
        group_count = len(sysfs.list_names(root / "sys/kernel/iommu_groups"))
        return DoctorCheck("ok", "IOMMU", f"on, with {group_count or 'some'} groups")
    acpi_tables = sysfs.list_names(root / "sys/firmware/acpi/tables")
    kernel_options = (sysfs.read_text(root / "proc/cmdline") or "").split()
    if disabling_options := [option for option in kernel_options if option.endswith("iommu=off")]:
        remedy = f"Take {disabling_options[0]} off the kernel's command line, and reboot."
    elif "DMAR" in acpi_tables:  # The firmware has VT-d on.
        remedy = "Add intel_iommu=on iommu=pt to the kernel's command line, and reboot."
    else:
        remedy = "Turn on VT-d or AMD-Vi in the firmware. On Intel, also boot with intel_iommu=on iommu=pt."
    return DoctorCheck("warning", "IOMMU", "off, so PCI devices can go only to containers", remedy)


def _check_vfio_module(root: Path, config: AgentConfig) -> DoctorCheck:
    """Check that vfio-pci is loaded, or that a managing agent will be able to load it."""
    if (root / "sys/bus/pci/drivers/vfio-pci").exists():
        return DoctorCheck("ok", "modules", "vfio-pci is loaded")
    kernel_release = sysfs.read_text(root / "proc/sys/kernel/osrelease") or ""
    is_installed = (root / "lib/modules" / kernel_release / "kernel/drivers/vfio").exists()
    if is_installed and config.manage:
        return DoctorCheck("ok", "modules", "vfio-pci is installed, and the agent loads it when it is needed")
    if is_installed:
        remedy = "Run `modprobe vfio-pci`."
    else:
        remedy = "Run `modprobe vfio-pci`, after installing the kernel's extra modules."
    return DoctorCheck("warning", "modules", "vfio-pci is not loaded, so no VM can have a PCI device", remedy)


def _check_devices(surveyed: Survey, has_iommu: bool) -> Iterator[DoctorCheck]:
    """Yield each problem of the offered devices once, or else one result that says that there is none."""
    devices = surveyed.host.devices
    problems = [problem for device in devices for problem in _find_device_problems(device, has_iommu)]
    yield from dict.fromkeys(problems)
    if devices and not problems:
        finding = "none is unhealthy, in use by the host, or tied to another by its group"
        yield DoctorCheck("ok", "devices", finding)


def _find_device_problems(device: Device, has_iommu: bool) -> Iterator[DoctorCheck]:
    if device.fault:
        remedy = device.remedy or "See dmesg. Reseat or replace it, and reboot."
        yield DoctorCheck("fault", device.id, device.fault, remedy)
    for offer in device.offers:
        if offer.barred:
            yield DoctorCheck("warning", device.id, offer.barred, _GENERAL_REMEDY)
        # A missing IOMMU has its own check, and no remedy would let a part such as a MIG instance go to a VM.
        if offer.not_for_vm and has_iommu and offer.mode not in CONTAINER_ONLY_MODES:
            remedy = _GROUP_REMEDY if "IOMMU group" in offer.not_for_vm else _GENERAL_REMEDY
            yield DoctorCheck("warning", device.id, f"not for a VM: {offer.not_for_vm}", remedy)


def _check_gpu_resets(root: Path, surveyed: Survey) -> Iterator[DoctorCheck]:
    """Warn of each offered GPU that a monitoring process would keep from being reset between projects."""
    users = DeviceUsers(root)
    for summary in surveyed.card_summaries:
        if not (summary.device and summary.is_reset_between_projects):
            continue
        if monitors := find_blocking_monitors(summary.card, users):
            finding = (
                f"it is open in {', '.join(sorted(monitors))}, so it cannot be reset, "
                "and will not pass from one project's container to another's"
            )
            remedy = "Stop that when a reset is due, or give its rule `reset: false` to hand it on as it is."
            if monitors.intersection(DRIVER_DAEMONS):
                remedy += " Fabric Manager may stay if nvidia-smi is on PATH."
            yield DoctorCheck("warning", summary.card.id, finding, remedy)


def _check_privileges(config: AgentConfig) -> Iterator[DoctorCheck]:
    """Check that this process is root, if the config offers PCI or USB devices."""
    if (config.devices or config.usb or config.devices_from) and os.geteuid() != 0:
        remedy = "Run it, and this check, as root."
        yield DoctorCheck("fault", "rights", "a managing agent must write to /sys", remedy)


def _check_programs(config: AgentConfig) -> Iterator[DoctorCheck]:
    """Check that every program can be found that the config's hooks, images and erasing would run."""
    rules = (*config.devices, *config.usb)
    all_hooks = [*(rule.hooks for rule in rules), *(declaration.hooks for declaration in config.declared)]
    commands = [command for hooks in all_hooks for command in (hooks.prepare, hooks.clean) if command]
    commands += (command for rule in rules for command in rule.images.values())
    remedies_by_program = {command[0]: "Install it, or give its full path." for command in commands}
    if any(rule.hooks.erase for rule in rules) or (config.devices_from and config.devices_from.nvme_specs):
        remedies_by_program["nvme"] = "Install nvme-cli, which `erase` needs."
    for program, remedy in remedies_by_program.items():
        if path := shutil.which(program):
            yield DoctorCheck("ok", program, f"is {path}")
        else:
            yield DoctorCheck("fault", program, "cannot be run", remedy)

"""The checks of `slotwise doctor` on libvirt, on QEMU and on the hook. A machine without them has none."""

import os
import re
import shutil
import subprocess
from collections.abc import Iterator
from pathlib import Path

from slotwise.agent.doctor_checks import DoctorCheck
from slotwise.agent.libvirt.variant_drivers import find_variant_drivers
from slotwise.agent.survey import Survey
from slotwise.hardware import sysfs

Version = tuple[int, ...]

# A whole domain has <maxphysaddr>, and PCIe ports without hot-plugging.
_LEAST_LIBVIRT, _LEAST_QEMU = (8, 7), (5, 0)
# Before this, libvirt took an unmanaged device only on a driver that it knew by name.
_LEAST_LIBVIRT_FOR_VARIANT_DRIVERS = (9, 7)

_LIBVIRT_DAEMONS = ("virtqemud", "libvirtd")
_EMULATORS = (f"qemu-system-{os.uname().machine}", "qemu-kvm")
_SERVICE_FOLDERS = ("usr/local/sbin", "usr/local/bin", "usr/sbin", "usr/bin")  # The PATH that systemd gives.
_VERSION_SECONDS = 20


def check_virtualization(root: Path, surveyed: Survey) -> Iterator[DoctorCheck]:
    """Check the programs under `root`. This runs them, so `root` must not be a copied tree."""
    if daemon := _find_program(root, _LIBVIRT_DAEMONS, _SERVICE_FOLDERS):
        version = _read_version(daemon)
        yield _check_version("libvirt", daemon, version, _LEAST_LIBVIRT)
        if version and version < _LEAST_LIBVIRT_FOR_VARIANT_DRIVERS:
            yield from _warn_of_variant_drivers(root, surveyed)
        yield _check_hook(root)
    if emulator := _find_program(root, _EMULATORS, (*_SERVICE_FOLDERS, "usr/libexec")):
        yield _check_version("QEMU", emulator, _read_version(emulator), _LEAST_QEMU)


def _check_version(subject: str, program: str, version: Version | None, least: Version) -> DoctorCheck:
    if version is None:
        remedy = f"Check that it is {_format_version(least)} or later."
        return DoctorCheck("warning", subject, f"`{program} --version` gives no version", remedy)
    finding = f"is version {_format_version(version)}"
    if version >= least:
        return DoctorCheck("ok", subject, finding)
    remedy = f"Upgrade to {_format_version(least)} or later, or attach with `--format libvirt`."
    return DoctorCheck(
        "warning", subject, f"{finding}, which is too old for `attach --format domain`", remedy
    )


def _warn_of_variant_drivers(root: Path, surveyed: Survey) -> Iterator[DoctorCheck]:
    remedy = f"Upgrade libvirt to {_format_version(_LEAST_LIBVIRT_FOR_VARIANT_DRIVERS)} or later."
    for device_id, driver in find_variant_drivers(root, surveyed).items():
        finding = f"goes to a VM on the driver {driver}, on which this libvirt refuses a device"
        yield DoctorCheck("warning", device_id, finding, remedy)


def _check_hook(root: Path) -> DoctorCheck:
    folder = root / "etc/libvirt/hooks"
    scripts = (folder / "qemu", *(folder / "qemu.d" / name for name in sysfs.list_names(folder / "qemu.d")))
    hook = next((script for script in scripts if b"slotwise libvirt-hook" in sysfs.read_bytes(script)), None)
    if hook is None or not os.access(hook, os.X_OK):
        finding = "is not installed, so a domain can start on what its claim no longer holds"
        remedy = (
            f"In a clone, run `install -D deploy/libvirt-hook {folder}/qemu.d/slotwise`, and restart libvirt."
        )
        return DoctorCheck("warning", "libvirt hook", finding, remedy)
    if not _find_program(root, ("slotwise",), _SERVICE_FOLDERS):
        finding = "will not find `slotwise`, so no domain that names a claim can start"
        remedy = 'Run: ln -s "$(command -v slotwise)" /usr/local/bin/'
        return DoctorCheck("fault", "libvirt hook", finding, remedy)
    for daemon in _LIBVIRT_DAEMONS:
        pid_file = root / f"run/{daemon}.pid"
        if pid_file.exists() and pid_file.stat().st_mtime < hook.stat().st_mtime:
            finding = f"is newer than the running {daemon}, which looks for hooks when it starts"
            return DoctorCheck("warning", "libvirt hook", finding, f"Run: systemctl restart {daemon}")
    return DoctorCheck("ok", "libvirt hook", f"is {hook}")


def _find_program(root: Path, names: tuple[str, ...], folders: tuple[str, ...]) -> str | None:
    search_path = os.pathsep.join(str(root / folder) for folder in folders)
    return next(filter(None, (shutil.which(name, path=search_path) for name in names)), None)


def _read_version(program: str) -> Version | None:
    try:
        printed = subprocess.run([program, "--version"], capture_output=True, timeout=_VERSION_SECONDS).stdout
    except (OSError, subprocess.TimeoutExpired):
        return None
    match = re.search(rb"\s(\d+)\.(\d+)\.(\d+)", printed)
    return tuple(map(int, match.groups())) if match else None


def _format_version(version: Version) -> str:
    return ".".join(map(str, version))

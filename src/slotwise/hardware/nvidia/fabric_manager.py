"""Finds how NVIDIA's Fabric Manager is set up on a machine, and stops and starts its service.

Fabric Manager programs the routes of the NVSwitches. Its config file has its mode and its address.
"""

import os
from collections.abc import Mapping, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Literal, NamedTuple

from slotwise.hardware import sysfs
from slotwise.hardware.actuator import Hands
from slotwise.hardware.device_users import FABRIC_MANAGER, HOST_ROOT, find_process_folder

FabricManagerMode = Literal["bare_metal", "shared", "vgpu"]

SERVICE = "nvidia-fabricmanager.service"
DEFAULT_CONFIG = "/usr/share/nvidia/nvswitch/fabricmanager.cfg"
_MODES: dict[str, FabricManagerMode] = {"1": "shared", "2": "vgpu"}
_LOOPBACK, _ANY_ADDRESS, _DEFAULT_PORT = "127.0.0.1", "0.0.0.0", "6666"
_SERVICE_SECONDS = 180


class FabricManager(NamedTuple):
    """A machine's Fabric Manager. One that is not installed has the defaults, and does not run."""

    mode: FabricManagerMode
    address: str  # This is "IP:PORT", or the path of a Unix socket.
    is_running: bool
    is_resuming: bool  # It has been started in restart mode, and must be told which partitions are active.
    is_service: bool  # The agent can stop and start it through systemd.


def find_fabric_manager(root: Path) -> FabricManager:
    """Read the config that the running process was given, or else the default one."""
    process_folder = find_process_folder(root, FABRIC_MANAGER)
    arguments = _read_arguments(process_folder) if process_folder else []
    # Fabric Manager and the agent may each be in a container.
    file_roots = [*([process_folder / "root"] if process_folder else []), root, root / HOST_ROOT]
    config_path = next((path for flag, path in pairwise(arguments) if flag in ("-c", "--config")), None)
    settings = _read_settings(_locate(config_path or DEFAULT_CONFIG, file_roots))
    if process_folder:
        is_service = SERVICE in (sysfs.read_text(process_folder / "cgroup") or "")
    else:
        is_service = (root / "etc/systemd/system/multi-user.target.wants" / SERVICE).is_symlink()
    return FabricManager(
        mode=_MODES.get(settings.get("FABRIC_MODE", ""), "bare_metal"),
        address=_find_address(settings, file_roots),
        is_running=process_folder is not None,
        is_resuming=settings.get("FABRIC_MODE_RESTART") == "1" or bool({"-r", "--restart"} & {*arguments}),
        is_service=is_service and (root / "run/systemd/system").is_dir(),
    )


def stop_service(hands: Hands) -> None:
    hands.run(["systemctl", "stop", SERVICE], seconds=_SERVICE_SECONDS)


def start_service(hands: Hands) -> None:
    hands.run(["systemctl", "start", SERVICE], seconds=_SERVICE_SECONDS)


def _read_arguments(process_folder: Path) -> list[str]:
    return os.fsdecode(sysfs.read_bytes(process_folder / "cmdline")).split("\0")


def _read_settings(path: Path) -> dict[str, str]:
    """Return the file's lines of the form KEY=VALUE. A comment's key begins with "#", so it matches none."""
    lines = (line.partition("=") for line in (sysfs.read_text(path) or "").splitlines())
    return {key.strip(): value.strip() for key, _, value in lines}


def _find_address(settings: Mapping[str, str], file_roots: Sequence[Path]) -> str:
    if socket_path := settings.get("FM_CMD_UNIX_SOCKET_PATH"):
        # /var/run is an absolute link, which would lead out of another process's root.
        return str(_locate(socket_path.replace("/var/run/", "/run/", 1), file_roots))
    interface = settings.get("FM_CMD_BIND_INTERFACE") or _LOOPBACK
    port = settings.get("FM_CMD_PORT_NUMBER") or _DEFAULT_PORT
    return f"{_LOOPBACK if interface == _ANY_ADDRESS else interface}:{port}"


def _locate(path: str, file_roots: Sequence[Path]) -> Path:
    """Return a path under the first of the roots that has it, or else under the first of all."""
    candidates = [file_root / path.removeprefix("/") for file_root in file_roots]
    return next((candidate for candidate in candidates if os.access(candidate, os.F_OK)), candidates[0])

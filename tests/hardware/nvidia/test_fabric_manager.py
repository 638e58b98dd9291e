import pytest

from slotwise.hardware.nvidia.fabric_manager import DEFAULT_CONFIG, find_fabric_manager
from tests.support.nvidia_daemons import Process


def write(root, path, text):
    (file := root / path.lstrip("/")).parent.mkdir(parents=True, exist_ok=True)
    file.write_bytes(text.encode())


@pytest.mark.parametrize(
    ("config", "mode", "address"),
    [
        ("", "bare_metal", "127.0.0.1:6666"),
        ("#FABRIC_MODE=1\nFABRIC_MODE_RESTART=1\nFM_CMD_UNIX_SOCKET_PATH=\n", "bare_metal", "127.0.0.1:6666"),
        (
            "FABRIC_MODE = 1\r\nFM_CMD_BIND_INTERFACE=0.0.0.0\r\nFM_CMD_PORT_NUMBER=7\r\n",
            "shared",
            "127.0.0.1:7",
        ),
        ("FABRIC_MODE=2\nFM_CMD_BIND_INTERFACE=192.0.2.9", "vgpu", "192.0.2.9:6666"),
    ],
)
def test_the_config_gives_the_mode_and_the_address(tmp_path, config, mode, address):
    write(tmp_path, DEFAULT_CONFIG, config)
    found = find_fabric_manager(tmp_path)
    assert (found.mode, found.address, found.is_running) == (mode, address, False)


def test_a_process_in_a_container_is_read_through_its_own_root(tmp_path):
    write(tmp_path, DEFAULT_CONFIG, "FABRIC_MODE=0")
    write(tmp_path, "run/systemd/system/any", "")
    process = Process(tmp_path, 900, "nv-fabricmanager")
    (process.folder / "root").unlink()
    write(process.folder, "root/etc/fm.cfg", "FABRIC_MODE=1\nFM_CMD_UNIX_SOCKET_PATH=/var/run/fm.sock")
    write(process.folder, "cmdline", "nv-fabricmanager\0-c\0/etc/fm.cfg\0--restart\0")
    write(process.folder, "cgroup", "0::/kubepods.slice/pod1")
    assert find_fabric_manager(tmp_path) == (
        "shared",
        f"{process.folder}/root/run/fm.sock",
        True,
        True,
        False,
    )

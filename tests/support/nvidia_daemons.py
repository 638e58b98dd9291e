"""A made-up host with NVIDIA's daemons: stand-ins for nvidia-persistenced and Fabric Manager, and systemd."""

import json
import shutil
import socketserver
import struct
import sys
import tempfile
import threading
from contextlib import contextmanager
from pathlib import Path

from slotwise.hardware.nvidia import nvfm, nvfm_probe
from slotwise.hardware.sysfs import read_link_name, read_text
from slotwise.model.errors import DeviceFault
from tests.support import nvfm as nvfm_stand_in
from tests.support.nvidia import Driver
from tests.support.sysfs import Sysfs

# These are the module ids in each partition of an HGX H100, by the partition's id.
H100_PARTITIONS = [
    [*range(1, 9)],
    *([1, 2, 3, 4], [5, 6, 7, 8]),
    *([1, 3], [2, 4], [5, 7], [6, 8]),
    *([module_id] for module_id in range(1, 9)),
]


class Process:
    def __init__(self, root, pid, name):
        self.folder = root / "proc" / str(pid)
        (self.folder / "fd").mkdir(parents=True)
        (self.folder / "comm").write_text(f"{name[:15]}\n")
        (self.folder / "root").symlink_to(root)

    def open(self, node):
        (self.folder / "fd" / node.replace("/", "-")).symlink_to(node)

    def close(self, node):
        (self.folder / "fd" / node.replace("/", "-")).unlink()

    def end(self):
        shutil.rmtree(self.folder)


class _RpcCall(socketserver.StreamRequestHandler):
    def handle(self):
        (mark,) = struct.unpack(">I", self.rfile.read(4))
        assert mark >> 31
        words = struct.unpack(f">{(mark & 0xFFFF) // 4}i", self.rfile.read(mark & 0xFFFF))
        assert words[1:5] == (0, 2, 35006, 1) and words[6:10] == (0, 0, 0, 0)
        procedure = {1: self.server.set_mode, 2: self.server.get_mode}[words[5]]
        reply = (
            words[0],
            1,
            0,
            0,
            0,
            0,
            *procedure("{:04x}:{:02x}:{:02x}.0".format(*words[10:13]), *words[14:]),
        )
        self.wfile.write(struct.pack(f">I{len(reply)}i", 1 << 31 | 4 * len(reply), *reply))


class Persistenced(socketserver.UnixStreamServer):
    """As in nvidia-persistenced.c, it knows the GPUs that it found at its start, and holds each one open."""

    def __init__(self, host):
        self.host, self.process = host, Process(host.root, 800, "nvidia-persistenced")
        self.modes = dict.fromkeys(host.gpus_on_driver(), 0)
        for address in self.modes:
            self.set_mode(address, 1)
        host.touch("run/nvidia-persistenced/nvidia-persistenced.pid")
        self.path = host.root / "run/nvidia-persistenced/socket"
        super().__init__(str(self.path), _RpcCall)
        threading.Thread(target=self.serve_forever, args=(0.005,), daemon=True).start()

    @property
    def held(self):
        return [address for address, mode in self.modes.items() if mode]

    def get_mode(self, address):
        return (0, self.modes[address]) if address in self.modes else (2,)

    def set_mode(self, address, mode):
        if address not in self.modes:
            return (2,)
        if mode and (address not in self.host.gpus_on_driver() or self.host.is_locked(address)):
            return (3,)
        if mode != self.modes[address]:
            (self.process.open if mode else self.process.close)(self.host.node_of(address))
        self.modes[address] = mode
        return (0,)

    def stop_answering(self):
        self.shutdown()
        self.server_close()
        self.path.unlink(missing_ok=True)


class FabricManager:
    """In bare-metal mode it holds every GPU and switch open. In shared mode it holds only the switches."""

    def __init__(self, host, mode, **more):
        self.host, self.path, self.process = host, host.root / "nvfm.json", None
        socket = host.root / "run/nvidia-fabricmanager/socket"
        state = {"mode": mode, "partitions": H100_PARTITIONS, "sdk": 2, "socket": str(socket)}
        self.path.write_text(json.dumps(state | more))
        host.touch("run/nvidia-fabricmanager/socket")
        config = f"FABRIC_MODE={mode}\nFM_CMD_UNIX_SOCKET_PATH=/var/run/nvidia-fabricmanager/socket\n"
        host.touch("usr/share/nvidia/nvswitch/fabricmanager.cfg", config)
        self.start()

    @property
    def state(self):
        return json.loads(self.path.read_text())

    @property
    def active(self):
        return sorted(H100_PARTITIONS[number] for number in self.state["active"])

    def update(self, **changes):
        draft = self.path.with_suffix(".draft")
        draft.write_text(json.dumps(self.state | changes))
        draft.replace(self.path)

    def start(self, *arguments):
        if self.process:
            return
        self.process = Process(self.host.root, 900, "nv-fabricmanager")
        (self.process.folder / "cmdline").write_text("\0".join(["/usr/bin/nv-fabricmanager", *arguments, ""]))
        (self.process.folder / "cgroup").write_text("0::/system.slice/nvidia-fabricmanager.service\n")
        self.served_gpus = self.host.gpus_on_driver() if self.state["mode"] == 0 else []
        self.host.touch("dev/nvidia-nvswitch0")
        for node in ("/dev/nvidia-nvswitch0", *map(self.host.node_of, self.served_gpus)):
            self.process.open(node)
        self.update(is_running=True, is_waiting="--restart" in arguments, active=[])

    def stop(self):
        if self.process:
            self.process.end()
        self.process = None
        self.update(is_running=False)


class RememberingNvfm(nvfm.Nvfm):
    """Starts the probe once for each state of the stand-in, since that is most of these tests' time."""

    answers = {}

    def _ask(self, address):
        state = (self.root / "nvfm.json").read_text()
        key = (state + address).replace(str(self.root), "")
        if key in self.answers:
            return self.answers[key]
        answer = super()._ask(address)
        if not answer.failure and state == (self.root / "nvfm.json").read_text():
            self.answers[key] = answer
        return answer


class NvidiaHost(Driver):
    """Fails a test at an unbind that would block in the kernel, or take a switch from Fabric Manager."""

    def __init__(self, sysfs, monkeypatch):
        super().__init__(sysfs, monkeypatch)
        self.persistenced = self.fabric_manager = None
        sysfs.write("bus/pci/drivers/nvidia-nvswitch", bind="", unbind="")
        (self.root / "run/systemd/system").mkdir(parents=True)

    def restart_agent(self, *arguments):
        super().restart_agent(*arguments)
        command = [sys.executable, "-S", "-P", nvfm_stand_in.__file__, str(self.root / "nvfm.json")]
        self._monkeypatch.setattr(
            nvfm, "library", RememberingNvfm(self.root, [*command, nvfm_probe.__file__])
        )

    def driver_of(self, address):
        return read_link_name(self.folder(address) / "driver")

    def gpus_on_driver(self):
        gpus = json.loads(self.path.read_text())["gpus"]
        return [gpu["address"] for gpu in gpus if self.driver_of(gpu["address"]) == "nvidia"]

    def node_of(self, address):
        return "/dev/nvidia" + read_text(self.proc_folder(address) / "information").split()[-1]

    def proc_folder(self, address):
        return self.root / "proc/driver/nvidia/gpus" / address

    def is_open(self, node):
        return any(self.root.glob(f"proc/*/fd/{node.replace('/', '-')}*"))

    def is_locked(self, address):
        return read_text(self.proc_folder(address) / "unbindLock") == "1"

    def unbind(self, address):
        if self.driver_of(address) == "nvidia":
            assert not self.is_open(self.node_of(address))
            if (lock := self.proc_folder(address) / "unbindLock").exists():
                assert self.is_locked(address)
                lock.write_text("0")
            with self.state() as state:
                next(gpu for gpu in state["gpus"] if gpu["address"] == address).pop("persistent", None)
        elif self.driver_of(address) == "nvidia-nvswitch":
            assert not self.is_open("/dev/nvidia-nvswitch")
        super().unbind(address)

    def reboot_with(self, drivers_by_address):
        for address, driver in drivers_by_address.items():
            (self.folder(address) / "driver").unlink()
            self.sysfs.write(self.folder(address), driver_override="(null)", enable=0)
            self.bind(address, driver)
        self.touch("proc/sys/kernel/random/boot_id", "the second boot")
        self.restart_agent()

    def on_write(self, path, text):
        if path.name == "unbindLock":  # As in nv-procfs.c, a refused write succeeds.
            path.write_text("0" if self.is_open(self.node_of(path.parent.name)) else text)
        else:
            super().on_write(path, text)

    def on_run(self, command, variables, seconds):
        if command[0] == "systemctl":
            if self.fabric_manager.state.get("is_masked"):
                raise DeviceFault("systemctl exited with 1: Unit is masked.")
            {"start": self.fabric_manager.start, "stop": self.fabric_manager.stop}[command[1]]()
        elif any(word.endswith("sriov-manage") for word in command):
            assert not self.is_open(self.node_of(command[-1]))
            self.enable_vfs() if command[-2] == "-e" else self.disable_vfs()
        else:
            super().on_run(command, variables, seconds)

    def _call(self, change):
        change()
        self._count("a call to a daemon")


@contextmanager
def nvidia_host(monkeypatch):
    """Its root is not under pytest's folder, which is too deep for the path of a socket."""
    with tempfile.TemporaryDirectory() as folder:
        host = NvidiaHost(Sysfs(Path(folder)), monkeypatch)
        try:
            yield host
        finally:
            if host.persistenced:
                host.persistenced.stop_answering()

"""Makes the guest a host for VMs, as Debian's packages and an operator would."""

import json
import subprocess
from contextlib import contextmanager
from pathlib import Path

from tests.suites.hardware.guest import run
from tests.support.processes import eventually

NODES = Path("/sys/devices/system/node")
HUGEPAGES = "hugepages/hugepages-2048kB"


@contextmanager
def setting(paths, value):
    """Files have a value, and then their own again."""
    found = {path: path.read_text() for path in paths}
    for path in found:
        path.write_text(str(value))
    try:
        yield
    finally:
        for path, own_value in found.items():
            path.write_text(own_value)


def online(cpus):
    return setting((Path(f"/sys/devices/system/cpu/cpu{cpu}/online") for cpu in cpus), 1)


def hugepages_on_each_node(count):
    return setting(NODES.glob(f"node*/{HUGEPAGES}/nr_hugepages"), count)


def free_hugepages():
    return [int(path.read_text()) for path in sorted(NODES.glob(f"node*/{HUGEPAGES}/free_hugepages"))]


class Libvirtd:
    """libvirt's daemons, with their default settings but for polkit, which the guest does not run."""

    def __init__(self, log):
        self.log, self._processes = log, {}
        # The packages are only unpacked, so this is what their scripts and udev would have done.
        if "libvirt-qemu:" not in Path("/etc/passwd").read_text():
            run("useradd", "--system", "--user-group", "--no-log-init", "libvirt-qemu")
        for folder in ("/etc/libvirt", "/var/lib/libvirt/images", "/var/log/libvirt/qemu"):
            Path(folder).mkdir(parents=True, exist_ok=True)
        Path("/etc/libvirt/libvirtd.conf").write_text('auth_unix_ro = "none"\nauth_unix_rw = "none"\n')
        run("modprobe", "kvm_amd" if " svm " in Path("/proc/cpuinfo").read_text() else "kvm_intel")
        for node in ("/dev/kvm", "/dev/vfio/vfio"):
            Path(node).chmod(0o666)
        for daemon in ("virtlogd", "libvirtd"):
            self._start(daemon)

    def restart(self):
        self._stop("libvirtd")
        self._start("libvirtd")

    def close(self):
        for daemon in ("libvirtd", "virtlogd"):
            self._stop(daemon)

    def _start(self, daemon):
        socket = Path("/run/libvirt", "libvirt-sock" if daemon == "libvirtd" else f"{daemon}-sock")
        socket.unlink(missing_ok=True)
        with self.log.open("a") as output:
            self._processes[daemon] = subprocess.Popen([daemon], stdout=output, stderr=output)
        eventually(socket.exists, 120)

    def _stop(self, daemon):
        if process := self._processes.pop(daemon, None):
            process.terminate()
            process.wait()


def qmp(domain, command, **arguments):
    request = json.dumps({"execute": command, "arguments": arguments})
    return json.loads(run("virsh", "qemu-monitor-command", domain, request))["return"]

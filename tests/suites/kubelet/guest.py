"""A QEMU guest with two NUMA nodes, an IOMMU, an NVMe drive on the second, and a real kubelet."""

import hashlib
import io
import json
import os
import shutil
import subprocess
import tarfile
from contextlib import contextmanager
from pathlib import Path
from uuid import uuid4

from tests.support.kubernetes import SERVICE_ADDRESS, free_ports
from tests.support.paths import CHECKOUT
from tests.support.processes import eventually

BUILT = Path(os.environ.get("NODE", CHECKOUT / ".venv/node")).absolute()
NAME, BUSYBOX = "localhost", "localhost/busybox:1"
KUBELET = {
    "apiVersion": "kubelet.config.k8s.io/v1beta1",
    "kind": "KubeletConfiguration",
    "cgroupDriver": "cgroupfs",
    "containerRuntimeEndpoint": "unix:///run/containerd/containerd.sock",
    "authentication": {"x509": {"clientCAFile": "/share/ca.pem"}},
    "makeIPTablesUtilChains": False,
    "localStorageCapacityIsolation": False,
    "cpuManagerPolicy": "static",
    "reservedSystemCPUs": "0,1",
    "memoryManagerPolicy": "Static",
    "systemReserved": {"memory": "200Mi"},
    "evictionHard": {"memory.available": "100Mi"},
    "reservedMemory": [{"numaNode": 0, "limits": {"memory": "300Mi"}}],
    "topologyManagerPolicy": "single-numa-node",
}
_KERNEL_ARGUMENTS = "console=ttyS0 quiet mitigations=off no_timer_check panic=-1 intel_iommu=on iommu=pt"
# With -icount the guest's clock slows down on a busy host, where the kubelet's timers would starve the pods.
_MACHINE = """
    -machine q35,kernel-irqchip=split -accel tcg -icount shift=2 -cpu Nehalem -m 3G -smp 4,sockets=2,cores=2
    -nodefaults -display none -no-reboot -device intel-iommu,intremap=on,caching-mode=on
    -object memory-backend-ram,id=m0,size=1536M -numa node,nodeid=0,cpus=0-1,memdev=m0
    -object memory-backend-ram,id=m1,size=1536M -numa node,nodeid=1,cpus=2-3,memdev=m1
    -numa dist,src=0,dst=1,val=21 -serial file:console.log
    -device pxb-pcie,id=pxb,bus_nr=128,numa_node=1,bus=pcie.0 -device pcie-root-port,id=rp0,bus=pxb,chassis=1
    -blockdev null-co,node-name=empty,read-zeroes=on -device nvme,bus=rp0,serial=NVME0,drive=empty
    -device virtio-blk-pci,drive=root,bus=pcie.0 -device virtio-net-pci,netdev=net,romfile=,bus=pcie.0
    -fsdev local,id=share,path=share,security_model=none
    -device virtio-9p-pci,fsdev=share,mount_tag=share,bus=pcie.0
"""


def _archive(files, links=()):
    with tarfile.open(fileobj=(data := io.BytesIO()), mode="w") as archive:
        for name, content in files.items():
            entry = tarfile.TarInfo(name)
            entry.size, entry.mode = len(content), 0o755
            archive.addfile(entry, io.BytesIO(content))
        for name, target in dict(links).items():
            entry = tarfile.TarInfo(name)
            entry.type, entry.linkname = tarfile.SYMTYPE, target
            archive.addfile(entry)
    return data.getvalue()


def _busybox_image():
    """The image of the pods' sandboxes, and of the pods that are given devices."""
    links = {f"bin/{name}": "busybox" for name in ("sh", "sleep", "cat", "ls", "head", "wc")}
    layer = _archive({"bin/busybox": (BUILT / "busybox").read_bytes()}, links)
    config = {
        "architecture": "amd64",
        "os": "linux",
        "config": {"Entrypoint": ["sleep", "999999"], "Env": ["PATH=/bin"]},
        "rootfs": {"type": "layers", "diff_ids": [f"sha256:{hashlib.sha256(layer).hexdigest()}"]},
    }
    manifest = [{"Config": "config.json", "RepoTags": [BUSYBOX], "Layers": ["layer.tar"]}]
    return _archive(
        {
            "layer.tar": layer,
            "config.json": json.dumps(config).encode(),
            "manifest.json": json.dumps(manifest).encode(),
        }
    )


class Guest:
    def __init__(self, cluster):
        self.cluster, self.share = cluster, cluster.folder / "share"
        self.kubelet_port, self.ledger_port = free_ports(2)

    @contextmanager
    def running(self):
        """It can reach the API server and the ledger's port, and nothing else."""
        cluster, share = self.cluster, self.share
        (share / "jobs").mkdir(parents=True)
        for path in (Path(__file__).parent / "rig/init.sh", cluster.folder / "ca.pem"):
            shutil.copy(path, share)
        (share / "busybox.tar").write_bytes(_busybox_image())
        (share / "kubelet.json").write_text(json.dumps(KUBELET | {"port": self.kubelet_port}))
        cluster.write_kubeconfig(share / "kubeconfig", cluster.token, f"https://{SERVICE_ADDRESS}")
        network = (
            "user,id=net,restrict=on,net=10.96.0.0/24",
            f"hostfwd=tcp:127.0.0.1:{self.kubelet_port}-:{self.kubelet_port}",
            f"guestfwd=tcp:{SERVICE_ADDRESS}:443-cmd:{BUILT}/busybox nc 127.0.0.1 {cluster.port}",
            f"guestfwd=tcp:10.96.0.100:7568-cmd:{BUILT}/busybox nc 127.0.0.1 {self.ledger_port}",
        )
        command = ["qemu-system-x86_64", *_MACHINE.split(), "-netdev", ",".join(network)]
        command += ["-kernel", BUILT / "kernel", "-initrd", BUILT / "initramfs"]
        command += ["-drive", f"file={BUILT}/disk,format=raw,if=none,id=root,snapshot=on"]
        command += ["-append", _KERNEL_ARGUMENTS]
        with subprocess.Popen(command, cwd=cluster.folder) as qemu:
            try:

                def is_ready():
                    assert qemu.poll() is None, (cluster.folder / "console.log").read_text()[-3000:]
                    return cluster.is_ready("nodes", NAME)

                eventually(is_ready, 600, 1)
                yield self
            finally:
                qemu.kill()

    def run(self, script):
        (job := self.share / "jobs" / uuid4().hex).write_text(script)
        job.rename(job.with_suffix(".sh"))
        status = job.with_suffix(".sh.status")
        eventually(lambda: status.exists() and status.read_text(), 120, 0.2)
        output = job.with_suffix(".sh.out").read_text()
        assert status.read_text() == "0\n", output
        return output

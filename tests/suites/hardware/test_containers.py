"""podman and crun on a real agent's specs. The guest has no GPU, so nodes and a library stand in for one."""

import os
import re
import shutil
import stat
from pathlib import Path

import pytest

from tests.suites.hardware import guest
from tests.suites.hardware.guest import run
from tests.support.containers import DRIVER_VERSION, SOCKET, ContainerHost, save_toolkit_spec, toolkit_spec

SECONDS = 180  # The guest may be emulated.
LIBRARIES = "/opt/driver/lib"  # The loader finds nothing here unless the toolkit's hook has run.
SYSTEM_LIBRARIES = Path("/usr/lib/x86_64-linux-gnu")
# This does what nvidia-cdi-hook's update-ldcache does. It runs before the container's root is entered.
TOOLKIT_HOOK = """#!/bin/sh
rootfs=$(sed -n 's/.*"root": *"\\([^"]*\\)".*/\\1/p')
[ "$1" != update-ldcache ] || exec /sbin/ldconfig -r "$rootfs" "$3"
"""
GPU_NODES = {"/dev/nvidia0": 0, "/dev/nvidia1": 1, "/dev/nvidia2": 2, "/dev/nvidiactl": 255}
GPUS = [
    {"id": f"gpu{minor}", "class": "PGPU", "device_nodes": [f"/dev/nvidia{minor}", "/dev/nvidiactl"]}
    for minor in range(3)
]
VFS = {"match": {"address": guest.NIC}, "offer": "vfs", "vfs": 1}


@pytest.fixture(scope="module")
def box(tmp_path_factory):
    found = guest.snapshot()
    for node, minor in GPU_NODES.items():
        os.mknod(node, stat.S_IFCHR | 0o666, os.makedev(195, minor))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
        yield ContainerHost(Path("/"), guest.CDI, SECONDS, declared=GPUS, devices=[VFS])
    for node in GPU_NODES:
        Path(node).unlink()
    assert guest.snapshot() == found


def podman(rootfs, device_names, script, network="none", *flags):
    shutil.copy("/bin/busybox", rootfs)
    return run(
        *("podman", "--runtime=crun", "--storage-driver=vfs", "--cgroup-manager=cgroupfs"),
        *(
            "--events-backend=none",
            "run",
            "--rm",
            f"--network={network}",
            "--security-opt=seccomp=unconfined",
        ),
        *(f"--device=slotwise.local/claim={name}" for name in device_names),
        *(*flags, "--rootfs", rootfs, "/busybox", "sh", "-ec", script),
    )


@pytest.fixture
def toolkit(tmp_path):
    """Its libcuda is a real library whose soname is as long, so that it can be renamed in place."""
    library = (SYSTEM_LIBRARIES / "libuuid.so.1").read_bytes().replace(b"libuuid.so.1", b"libcuda.so.1")
    Path(LIBRARIES).mkdir(parents=True)
    Path(LIBRARIES, f"libcuda.so.{DRIVER_VERSION}").write_bytes(library)
    (hook := tmp_path / "nvidia-cdi-hook").write_text(TOOLKIT_HOOK)
    hook.chmod(0o755)
    spec = toolkit_spec(*(f"0000:f{minor}:00.0" for minor in range(3)), libraries=LIBRARIES, hook=str(hook))
    path = save_toolkit_spec(Path("/"), spec)
    yield
    path.unlink()


def test_a_container_with_two_claims_loads_the_drivers_library_and_has_only_their_gpus(
    box, toolkit, tmp_path
):
    rootfs = tmp_path / "rootfs"
    for folder in ("etc", "lib", "lib64"):
        (rootfs / folder).mkdir(parents=True)
    shutil.copy("/usr/bin/cat", rootfs)
    shutil.copy(SYSTEM_LIBRARIES / "libc.so.6", rootfs / "lib")
    shutil.copy(SYSTEM_LIBRARIES / "ld-linux-x86-64.so.2", rootfs / "lib64")
    box.grant("first", "gpu0")
    box.grant("second", "gpu2")
    for name in ("first", "second"):
        box.until(name, "done")
    script = "echo /dev/nvidia* $NVIDIA_VISIBLE_DEVICES; LD_PRELOAD=libcuda.so.1 /cat /proc/self/maps"
    nodes, _, mapped_files = podman(rootfs, ["first.combined", "second.combined"], script).partition("\n")
    assert nodes == "/dev/nvidia0 /dev/nvidia2 /dev/nvidiactl void"
    assert f"{LIBRARIES}/libcuda.so.{DRIVER_VERSION}" in mapped_files
    assert not Path(SOCKET).exists()  # So the container started although the toolkit's spec mounts it.
    for name in ("first", "second"):
        box.release(name)
        box.until(name, "done")


@pytest.fixture
def vf():
    """The address of a VF that the host has made, so that it keeps its driver when its claim ends."""
    pf_interface, vf_count = guest.interface_of(guest.NIC), guest.PCI / guest.NIC / "sriov_numvfs"
    run("ip", "link", "set", pf_interface, "up")  # igbvf talks only to a PF that is up.
    vf_count.write_text("1")
    yield (guest.PCI / guest.NIC / "virtfn0").readlink().name
    vf_count.write_text("0")
    run("ip", "link", "set", pf_interface, "down")


def test_an_interface_moves_into_a_container_and_comes_back_as_it_was(box, vf, tmp_path):
    def settings():
        folder = Path("/sys/class/net", guest.interface_of(vf))
        return [folder.name, *((folder / file).read_text() for file in ("ifindex", "mtu", "address"))]

    name, *_ = found = settings()
    box.grant("job", guest.NIC)
    box.until("job", "done")
    spec = box.spec("job")
    # The namespace outlives its containers, as a pod's does.
    run("ip", "netns", "add", "pod")
    in_pod = "ns:/run/netns/pod"
    changes = (f"/busybox ip link set {name} {change}" for change in ("down", "mtu 1400", "name mine"))
    script = "; ".join(("/busybox ip link", *changes))
    assert re.search(f"{name}: <.*UP", podman(tmp_path, ["job.net"], script, in_pod, "--cap-add=NET_ADMIN"))
    box.agent.run_round()
    assert not list((guest.PCI / vf).glob("net/*"))
    assert (box.handle("job").interfaces, box.spec("job")) == ((name,), spec)
    assert re.search("mine: <.* mtu 1400", podman(tmp_path, ["job.net"], "/busybox ip link", in_pod))

    box.release("job")
    box.until("job", "waiting", f"{name} is still in a container's network namespace")
    run("ip", "netns", "delete", "pod")
    box.until("job", "done")
    assert settings() == found

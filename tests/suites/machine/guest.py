"""Boots Linux on the arguments of `--format qemu-machine`, and returns what its sysfs shows.

Each VFIO device becomes an ivshmem, whose BAR has the real one's size and holds the device's number. So the
guest can tell them apart only if the firmware has mapped every BAR where the CPU reaches it.
"""

import os
import re
import shutil
import subprocess
from pathlib import Path
from typing import NamedTuple

GUEST = Path(os.environ.get("GUEST", ".venv/guest")).resolve()
ROOT = GUEST / "root"


class SeenFunction(NamedTuple):
    node: int
    path: list[str]
    """Its root bus, the bridges below that, and then itself."""


class SeenMachine(NamedTuple):
    is_uefi: bool
    cpus_by_node: dict[int, str]
    distances_by_node: dict[int, list[int]]
    siblings_by_cpu: dict[int, str]
    functions: dict[str, SeenFunction]
    """These are by their addresses on the host."""
    complaints: list[str]


def boot(arguments, bar_bytes_by_address, address_bits, folder):
    """`address_bits` are all that the CPU gets, so that OVMF cannot widen the window of its own accord."""
    addresses = list(bar_bytes_by_address)
    backends = []
    for number, address in enumerate(addresses):
        with (folder / f"bar{number}").open("wb") as bar:
            bar.write((number + 1).to_bytes(4, "little"))
            bar.truncate(size := bar_bytes_by_address[address])
        backends += [
            "-object",
            f"memory-backend-file,id=bar{number},mem-path={bar.name},size={size},share=on",
        ]

    def emulate(argument):
        # The machine that runs the test need not have the host's NUMA nodes.
        argument = re.sub(r",host-nodes=\d+,policy=\w+", "", argument)
        # TCG's own CPU is an AMD one without the feature that shows sibling threads.
        argument = argument.replace("host-phys-bits=on", f"phys-bits={address_bits},vendor=GenuineIntel")
        return re.sub(
            r"vfio-pci,sysfsdev=/sys/bus/pci/devices/([^,]+)",
            lambda match: f"ivshmem-plain,memdev=bar{addresses.index(match[1])}",
            argument,
        )

    console = folder / "console"
    console.touch()
    command = [
        *(ROOT / "usr/bin/qemu-system-x86_64", *backends, *map(emulate, arguments), "-machine", "accel=tcg"),
        # The vCPUs take turns, on a clock that counts instructions. In parallel threads, a boot may stall.
        *("-icount", "shift=5,sleep=off", "-rtc", "clock=vm"),
        *("-nodefaults", "-no-user-config", "-display", "none", "-no-reboot", "-serial", f"file:{console}"),
        *("-L", ROOT / "usr/share/qemu", "-L", ROOT / "usr/share/seabios"),
        *("-kernel", GUEST / "kernel", "-initrd", _build_initramfs(folder)),
        *("-append", "console=ttyS0 quiet panic=-1 mitigations=off cryptomgr.notests"),
    ]
    environment = {"LD_LIBRARY_PATH": str(ROOT / "usr/lib/x86_64-linux-gnu")}
    subprocess.run(command, env=environment, stdin=subprocess.DEVNULL, check=True, timeout=300)
    return _read_facts(console.read_text(errors="replace"), addresses)


def _build_initramfs(folder):
    tree = folder / "initramfs"
    (tree / "bin").mkdir(parents=True)
    busybox = shutil.copy(ROOT / "bin/busybox", tree / "bin")
    shutil.copy(Path(__file__).with_name("init.sh"), tree / "init")
    archive = folder / "initramfs.cpio"
    with archive.open("wb") as output:
        names = b"bin\nbin/busybox\ninit\n"
        subprocess.run(
            [busybox, "cpio", "-o", "-H", "newc"], input=names, stdout=output, cwd=tree, check=True
        )
    return archive


def _read_facts(console, addresses):
    facts = [line.split() for line in re.findall(r"FACT (.*)", console)]
    assert ["end"] in facts, console
    seen = SeenMachine(["firmware", "uefi"] in facts, {}, {}, {}, {}, [])
    for fact in facts:
        match fact:
            case ["node", node, cpus, *distances]:
                seen.cpus_by_node[int(node)] = cpus
                seen.distances_by_node[int(node)] = list(map(int, distances))
            case ["cpu", cpu, siblings]:
                seen.siblings_by_cpu[int(cpu)] = siblings
            case ["device", number, node, path] if 0 < int(number, 16) <= len(addresses):
                seen.functions[addresses[int(number, 16) - 1]] = SeenFunction(int(node), path.split("/")[3:])
            case ["complaint" | "device", *_]:
                seen.complaints.append(" ".join(fact))
    return seen

"""Hands that play NVIDIA's driver on a sysfs tree, as its guides describe it."""

import json
import shutil
import sys
from contextlib import contextmanager

from slotwise.hardware.nvidia import nvml, probe
from slotwise.hardware.sysfs import read_link_name
from slotwise.model.errors import DeviceFault
from tests.support import nvml as stand_in
from tests.support.bench import Kernel

GPU = "0000:3b:00.0"
LAYOUTS = ("gpu", "mdev_on_vfs", "typed_vfs")


def profiles(*rows):
    return [dict(zip(("id", "name", "size", "starts", "most"), row, strict=True)) for row in rows]


A100 = profiles(
    (19, "1g.5gb", 1, [0, 1, 2, 3, 4, 5, 6], 7),
    (20, "1g.5gb+me", 1, [0, 1, 2, 3, 4, 5, 6], 1),
    (15, "1g.10gb", 2, [0, 2, 4, 6], 4),
    (14, "2g.10gb", 2, [0, 2, 4], 3),
    (9, "3g.20gb", 4, [0, 4], 2),
    (5, "4g.20gb", 4, [0], 1),
    (0, "7g.40gb", 8, [0], 1),
)
A30 = profiles(
    (14, "1g.6gb", 1, [0, 1, 2, 3], 4),
    (21, "1g.6gb+me", 1, [0, 1, 2, 3], 1),
    (5, "2g.12gb", 2, [0, 2], 2),
    (6, "2g.12gb+me", 2, [0, 2], 1),
    (0, "4g.24gb", 4, [0], 1),
)
L4 = profiles(
    (901, "L4-6Q", 6, [0, 6, 12, 18], 4),
    (902, "L4-6A", 6, [0, 6, 12, 18], 4),
    (903, "L4-12Q", 12, [0, 12], 2),
    (904, "L4-8Q", 8, [0, 16], 3),
)


class Remembering(nvml.Nvml):
    """Starts the probe once for each state of the stand-in, since that is most of these tests' time."""

    answers = {}

    def _ask(self):
        state = json.loads((self.root / "nvml.json").read_text())
        drivers = [
            read_link_name(self.root / "sys/bus/pci/devices" / gpu["address"] / "driver")
            for gpu in state["gpus"]
        ]
        if (key := repr((self._probe[1], drivers, state | {"root": None}))) in self.answers:
            with (self.root / "nvml.log").open("a") as log:
                print("read", file=log)
            return self.answers[key]
        if not (answer := super()._ask()).failure:
            self.answers[key] = answer
        return answer


class Driver(Kernel):
    def __init__(self, sysfs, monkeypatch):
        super().__init__(sysfs)
        self.path, self.header, self._monkeypatch = sysfs.root / "nvml.json", True, monkeypatch
        self.path.write_text(json.dumps({"root": str(self.root), "gpus": []}))
        for file in ("dev/nvidiactl", "usr/lib/nvidia/sriov-manage"):
            self.touch(file)
        self.restart_agent()

    def restart_agent(self, *arguments):
        arguments = arguments or ("-P", stand_in.__file__, str(self.path))
        command = [sys.executable, *arguments, probe.__file__]
        self._monkeypatch.setattr(nvml, "library", Remembering(self.root, command))

    def without_extra(self):
        self.restart_agent("-I", "-S")

    @contextmanager
    def state(self):
        state = json.loads(self.path.read_text())
        yield state
        self.path.write_text(json.dumps(state))

    @property
    def gpu(self):
        return json.loads(self.path.read_text())["gpus"][0]

    @property
    def calls(self):
        log = self.path.with_suffix(".log")
        return log.read_text().split() if log.exists() else []

    def touch(self, name, text=""):
        (self.root / name).parent.mkdir(parents=True, exist_ok=True)
        (self.root / name).write_text(text)

    def add(self, address=GPU, vfs=8, ids="10de:27b8", position=(), **more):
        with self.state() as state:
            minor = len(state["gpus"])
            empty = {"profiles": [], "instances": [], "types": [], "peers": [], "layout": None}
            state["gpus"].append(
                empty | {"address": address, "minor": minor, "mig": "off", "mixed": False} | more
            )
        files = {"sriov_totalvfs": vfs, "driver_override": "(null)"}
        self.sysfs.pci(
            address, ids, "0302", driver="nvidia", group=minor + 1, **{"reset": "", **dict(position), **files}
        )
        self.touch(f"proc/driver/nvidia/gpus/{address}/information", f"Device Minor: \t {minor}\n")
        self.touch(f"dev/nvidia{minor}")
        self.refresh()

    def update(self, address, **changes):
        with self.state() as state:
            next(gpu for gpu in state["gpus"] if gpu["address"] == address).update(changes)

    def vfs(self):
        return [link.resolve() for link in sorted(self.folder(GPU).glob("virtfn*"))]

    def carriers(self):
        return [self.folder(GPU)] if self.gpu["layout"] == "gpu" else self.vfs()

    def vgpus(self):
        """(type id, folder) of each."""
        mdevs = [link.resolve() for link in sorted(self.root.glob("sys/bus/mdev/devices/*"))]
        typed = [
            (int(file.read_text()), vf) for vf in self.vfs() for file in vf.glob("nvidia/current_vgpu_type")
        ]
        found = [(int((mdev / "mdev_type").readlink().name[7:]), mdev) for mdev in mdevs] + typed
        return [entry for entry in found if entry[0]]

    def room(self, carrier, vgpu_type):
        gpu, vgpus = self.gpu, self.vgpus()
        live = [it for type_id, _ in vgpus for it in gpu["types"] if it["id"] == type_id]
        alike = "id" if gpu["layout"] == "gpu" else "size"
        if vgpu_type.get("refused") or not (
            gpu["mixed"] or all(it[alike] == vgpu_type[alike] for it in live)
        ):
            return 0
        left = (24 - sum(it["size"] for it in live)) // vgpu_type["size"]
        if gpu["layout"] == "gpu":
            return left
        return int(left > 0 and not any(carrier in (folder, folder.parent) for _, folder in vgpus))

    def refresh(self):
        for carrier in self.carriers() if self.gpu["types"] else ():
            rooms = [(vgpu_type, self.room(carrier, vgpu_type)) for vgpu_type in self.gpu["types"]]
            if self.gpu["layout"] == "typed_vfs":
                form = "{id}   : {name}" if self.header else "{name} {id}"
                lines = ["ID    : vGPU Name"] * self.header + [
                    form.format(**vgpu_type) for vgpu_type, n in rooms if n
                ]
                self.sysfs.write(carrier / "nvidia", creatable_vgpu_types="\n".join(lines))
                continue
            for vgpu_type, room in rooms:
                text = f"framebuffer={vgpu_type['size'] * 1024}M, max_instance={vgpu_type['most']}"
                self.sysfs.mdev_type(
                    carrier, f"nvidia-{vgpu_type['id']}", room, name=vgpu_type["name"], description=text
                )

    def make(self, carrier, type_id, uuid):
        if not self.room(
            carrier, next(vgpu_type for vgpu_type in self.gpu["types"] if vgpu_type["id"] == type_id)
        ):
            raise DeviceFault("No space left on device")
        if self.gpu["layout"] == "typed_vfs":
            self.sysfs.write(folder := carrier / "nvidia", current_vgpu_type=type_id)
        else:
            self.sysfs.mdev(carrier, f"nvidia-{type_id}", uuid, group=70 + len(self.vgpus()))
            folder = self.sysfs.write(
                carrier / uuid / "nvidia", vgpu_params="", placement_id="Not Applicable"
            )
        self.refresh()
        return folder

    def drop(self, folder):
        if (folder / "mdev_type").is_symlink():
            (self.root / "sys/bus/mdev/devices" / folder.name).unlink()
            shutil.rmtree(folder)
        else:
            self.sysfs.write(folder / "nvidia", current_vgpu_type=0)
        self.refresh()

    def enable_vfs(self):
        count = int((self.folder(GPU) / "sriov_totalvfs").read_text())
        for index, vf in enumerate(
            self.sysfs.vfs(self.folder(GPU), count, "10de:27b8", "0302", driver="nvidia")
        ):
            self.sysfs.link(vf / "iommu_group", f"kernel/iommu_groups/{40 + index}")
            if self.gpu["layout"] == "typed_vfs":
                self.sysfs.write(
                    vf / "nvidia", current_vgpu_type=0, vgpu_params="", placement_id="Not Applicable"
                )
                self.sysfs.write(vf / "vfio-dev")
                self.sysfs.write(vf, enable=1)
        self.refresh()

    def disable_vfs(self):
        for link in list(self.folder(GPU).glob("virtfn*")):
            for listing in ("bus/pci/devices", "class/mdev_bus"):
                (self.root / "sys" / listing / link.resolve().name).unlink(missing_ok=True)
            shutil.rmtree(link.resolve())
            link.unlink()

    def reboot(self):
        for _, folder in self.vgpus():
            self.drop(folder)
        self.disable_vfs()
        with self.state() as state:
            state["gpus"][0] |= {"mixed": False, "mig": "off", "instances": []}
        self.notes.clear()
        self.restart_agent()

    def on_write(self, path, text):
        assert path.name != "sriov_numvfs"
        if path.name == "create":
            self.make(path.parents[2].resolve(), int(path.parent.name[7:]), text)
        elif path.name == "remove":
            self.drop(path.parent.resolve())
        elif path.name == "current_vgpu_type":
            vf = path.parents[1].resolve()
            self.make(vf, int(text), None) if int(text) else self.drop(vf)
        else:
            super().on_write(path, text)

    def on_run(self, command, variables, seconds):
        if command[0].endswith("sriov-manage"):
            self.enable_vfs() if command[1] == "-e" else self.disable_vfs()
        else:
            super().on_run(command, variables, seconds)

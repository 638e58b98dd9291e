"""A sysfs tree, hands that play its kernel, and an agent's steps taken one at a time."""

from pathlib import Path

import msgspec

from slotwise.agent.config import read_config
from slotwise.agent.survey import survey_machine
from slotwise.formats.fields import Field
from slotwise.formats.syntax import parse_file
from slotwise.hardware.actuator import Hands
from slotwise.model.orders import Known, Unit
from tests.support.memory import Memory, ask

NVIDIA_MAJORS = """Character devices:
195 nvidia
195 nvidiactl
234 nvidia-caps-imex-channels
236 nvidia-caps
508 nvidia-uvm
"""


def add_nodes(root, *nodes):
    for node in nodes:
        (root / node[1:]).parent.mkdir(parents=True, exist_ok=True)
        (root / node[1:]).touch()


class Killed(Exception):
    """The agent died here."""


class Kernel(Hands):
    """Binds drivers. `changes` lists what was written and run; after `lives` more of them it is killed."""

    def __init__(self, sysfs):
        super().__init__(sysfs.root, {})
        self.sysfs, self.changes, self.lives, self.host_drivers = sysfs, [], -1, {}
        for driver in ("vfio-pci", "nvidia", "dfl-pci", "xocl"):
            sysfs.write(f"bus/pci/drivers/{driver}", bind="", unbind="")

    def folder(self, address):
        return (self.root / "sys/bus/pci/devices" / address).resolve()

    def bind(self, address, driver):
        self.sysfs.link(self.folder(address) / "driver", f"bus/pci/drivers/{driver}")

    def unbind(self, address):
        self.host_drivers.setdefault(address, (self.folder(address) / "driver").readlink().name)
        (self.folder(address) / "driver").unlink()

    def on_write(self, path, text):
        if path.name == "unbind":
            self.unbind(text)
        elif path.name == "bind":
            self.bind(text, path.parent.name)
        elif path.name == "drivers_probe":
            self.bind(text, (self.folder(text) / "driver_override").read_text() or self.host_drivers[text])
        else:
            path.write_text(text)

    def on_run(self, command, variables, seconds):
        if command[0] == "mknod":  # Only root can make a real node, so this one is a file that describes it.
            _, _, mode, path, *numbers = command
            Path(path).write_text(" ".join((*numbers, mode)))
        elif command == ["modprobe", "nvidia-uvm"]:
            (self.root / "proc").mkdir(exist_ok=True)
            (self.root / "proc/devices").write_text(NVIDIA_MAJORS)
        elif command == ["modprobe", "rdma_ucm"]:
            self.sysfs.write("class/misc/rdma_cm")
            add_nodes(self.root, "/dev/infiniband/rdma_cm")
        else:
            super()._run(command, variables, seconds)

    def open_in_a_process(self, node):
        """Returns the descriptor, to unlink."""
        for link in (self.root / node[1:], descriptor := self.root / "proc/77/fd/3"):
            link.parent.mkdir(parents=True, exist_ok=True)
            link.unlink(missing_ok=True)
            link.symlink_to("/dev/null")
        return descriptor

    def _write(self, path, text):
        self.on_write(path, text)
        self._count(f"{path.name}={text}")

    def _run(self, command, variables, seconds):
        self.on_run(command, variables, seconds)
        self._count(" ".join(Path(word).name for word in command))

    def _count(self, change):
        self.changes.append(change)
        self.lives -= 1
        if self.lives == 0:
            raise Killed


class Bench:
    def __init__(self, hands, config):
        self.hands, self.ledger, self.held, self.known = hands, Memory(), {}, {}
        self.config = read_config(Field(parse_file(config.encode(), "c"), "c"))
        self.look()

    @property
    def units(self):
        return [unit for units in self.held.values() for unit in units]

    @property
    def offers(self):
        return {offer.type: offer for offer in self.seen.host.devices[0].offers}

    def look(self):
        pinned = {unit.device for unit in self.units}
        known = {name: Known(attributes, name in pinned) for name, attributes in self.known.items()}
        self.seen = survey_machine(self.hands.root, self.config, known, self.units, dict(self.hands.notes))
        self.known = {device.id: device.attributes for device in self.seen.host.devices}
        # Unmanaged, so that the ledger waits for no agent.
        self.ledger.report(msgspec.to_builtins(self.seen.host, str_keys=True) | {"managed": False})

    def set_up(self):
        self.seen.kinds["pci"].set_up(self.hands)
        self.look()

    def capacity(self, need, attach="vm"):
        return self.ledger.capacity(ask(it=need) | {"attach": attach})

    def grant(self, name, need, attach="vm"):
        self.held[name] = []
        for assignment in self.ledger.claim(ask(it=need) | {"attach": attach}, name)["replicas"][0][
            "assignments"
        ]:
            (device,) = (device for device in self.seen.host.devices if device.id == assignment["device"])
            whole = any(
                it.whole and (it.resource_class, it.type) == (assignment["class"], assignment["type"])
                for it in device.offers
            )
            self.held[name].append(
                Unit(
                    name,
                    device.id,
                    assignment["slot"],
                    assignment["class"],
                    assignment["type"],
                    assignment.get("mode"),
                    whole,
                    attach,
                )
            )

    def step(self, step, name):
        for unit in self.held[name]:
            getattr(self.seen.kinds["pci"], step)(unit, self.hands)

    def claim(self, name, need, attach="vm"):
        self.grant(name, need, attach)
        return self.prepare(name)

    def prepare(self, name):
        self.step("prepare", name)
        self.look()
        return [assignment["handle"] for assignment in self.ledger.show(name)["replicas"][0]["assignments"]]

    def release(self, name):
        self.step("clean", name)
        self.step("release", name)
        del self.held[name]
        self.ledger.release(name)
        self.look()

"""Files shaped like those of NVIDIA's container toolkit, and an agent that takes its orders from a test."""

import json
from pathlib import Path

import yaml
from msgspec.structs import replace

from slotwise.agent.config import read_config
from slotwise.agent.loop import Agent
from slotwise.agent.workers import IN_PROGRESS
from slotwise.formats.fields import Field
from slotwise.kubernetes.dra.units import list_units
from slotwise.model.orders import Order, Orders, Unit
from slotwise.model.records.allocations import mode_name
from tests.support.bench import add_nodes
from tests.support.processes import eventually

DRIVER_VERSION = "570.86.15"
HOOK = "/usr/bin/nvidia-cdi-hook"
SOCKET = "/run/nvidia-persistenced/socket"
_READ_ONLY = ["ro", "nosuid", "nodev", "rbind", "rprivate"]


def toolkit_spec(*addresses, version=DRIVER_VERSION, libraries="/usr/lib/x86_64-linux-gnu", hook=HOOK):
    """What version 1.20 generates for GPUs at these addresses, which have the minors 0, 1 and so on."""

    def run(*words):
        arguments = ["nvidia-cdi-hook", *words]
        return {
            "hookName": "createContainer",
            "path": hook,
            "args": arguments,
            "env": ["NVIDIA_CTK_DEBUG=false"],
        }

    def node(path, major, minor, **more):
        return {"path": path, "major": major, "minor": minor, "fileMode": 438, "permissions": "rwm", **more}

    def mount(path, options=_READ_ONLY):
        return {"hostPath": path, "containerPath": path, "options": options}

    def edits_of(*minors):
        nodes, hooks = [], []
        for minor in minors:
            nodes += [
                node(f"/dev/nvidia{minor}", 195, minor),
                node(f"/dev/dri/card{minor}", 226, minor, gid=44),
            ]
            link = f"../card{minor}::/dev/dri/by-path/pci-{addresses[minor]}-card"
            hooks.append(run("create-symlinks", "--link", link))
        return {"deviceNodes": nodes, "hooks": hooks, "additionalGids": [44]}

    minors = range(len(addresses))
    devices = [{"name": str(minor), "containerEdits": edits_of(minor)} for minor in minors]
    shared = {
        "env": [f"NVIDIA_CTK_LIBCUDA_DIR={libraries}", "NVIDIA_VISIBLE_DEVICES=void"],
        "deviceNodes": [
            node("/dev/nvidia-modeset", 195, 254),
            node("/dev/nvidia-uvm", 511, 0),
            node("/dev/nvidia-uvm-tools", 511, 1),
            node("/dev/nvidiactl", 195, 255),
        ],
        "hooks": [
            run("create-symlinks", "--link", f"libcuda.so.1::{libraries}/libcuda.so"),
            run("update-ldcache", "--folder", libraries),
        ],
        "mounts": [
            mount(SOCKET, ["nosuid", "nodev", "rbind", "rprivate", "noexec"]),
            mount(f"{libraries}/libcuda.so.{version}"),
        ],
    }
    devices.append({"name": "all", "containerEdits": edits_of(*minors)})
    return {"cdiVersion": "0.7.0", "kind": "nvidia.com/gpu", "devices": devices, "containerEdits": shared}


def save_toolkit_spec(root, spec, name="/var/run/cdi/nvidia.yaml"):
    path = root / name[1:]
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(spec) if name.endswith(".json") else yaml.safe_dump(spec, explicit_start=True))
    return path


def install_toolkit(root, spec=None, name="/var/run/cdi/nvidia.yaml"):
    """Saves the spec, and makes an empty file for each library, socket and program that it names."""
    edits = (spec := spec or toolkit_spec())["containerEdits"]
    add_nodes(
        root, *(mount["hostPath"] for mount in edits["mounts"]), *(hook["path"] for hook in edits["hooks"])
    )
    return save_toolkit_spec(root, spec, name)


class ContainerHost:
    """A real agent without a server. Each claim is a CDI name, and has units for a container."""

    def __init__(self, root, cdi_folder, seconds=20, **settings):
        self.cdi, self.orders, self.outcomes, self._seconds = Path(cdi_folder), [], {}, seconds
        config = read_config(
            Field({"name": "box", "manage": True, "cdi_folder": str(cdi_folder), **settings}, "c")
        )
        self.agent = Agent(root, lambda: config, self)
        self.agent.run_round()

    def fetch_orders(self, host):
        return Orders("1", orders=tuple(self.orders))

    def report_round(self, host, orders, outcomes):
        self.host, self.outcomes = host, {outcome.key: outcome for outcome in outcomes}
        return orders

    def grant(self, name, device_id, slot=0, type=None, **fields):
        (device,) = (device for device in self.host.devices if device.id == device_id)
        (found,) = (unit for unit in list_units(device) if (unit.slot, unit.offer.type) == (slot, type))
        offer, mode = found.offer, mode_name(found.footprint.mode)
        unit = Unit(name, device_id, slot, offer.resource_class, type, mode, offer.whole, "container")
        self.orders.append(Order("prepare", unit, found.footprint, name, **fields))

    def amend(self, name, **fields):
        self.orders = [
            replace(order, **fields) if order.unit.grant == name else order for order in self.orders
        ]

    def release(self, name):
        self.amend(name, goal="clean", cdi_name=None, used=True)

    def until(self, name, result, reason=""):
        """Runs rounds until all of a claim's orders have this result, and returns the first one's reason."""

        def answers():
            self.agent.run_round()
            assert not self.agent.trouble
            goals = {order.unit.key: order.goal for order in self.orders if order.unit.grant == name}
            found = [answer for key, answer in self.outcomes.items() if goals.get(key) == answer.goal]
            is_answered = len(found) == len(goals) and all(
                answer.result == result and answer.reason != IN_PROGRESS and reason in (answer.reason or "")
                for answer in found
            )
            return is_answered and found

        try:
            return eventually(answers, self._seconds)[0].reason
        finally:
            print(self.outcomes)

    def spec(self, name):
        path = self.cdi / f"slotwise-claim-{name}.json"
        return json.loads(path.read_text()) if path.exists() else None

    def handle(self, name):
        unit = next(order.unit for order in self.orders if order.unit.grant == name)
        (device,) = (device for device in self.host.devices if device.id == unit.device)
        return next(offer for offer in device.offers if offer.type == unit.type).handles[unit.slot]


def edits_given(*specs_and_names):
    """The variables, nodes, mounts and hooks of a container, as a runtime adds up its CDI devices."""
    all_edits = []
    for spec, name in specs_and_names:
        (device,) = (device for device in spec["devices"] if device["name"] == name)
        all_edits += [spec.get("containerEdits", {}), device["containerEdits"]]
    return {
        "env": dict(line.split("=", 1) for edits in all_edits for line in edits.get("env", ())),
        "nodes": {node["path"] for edits in all_edits for node in edits.get("deviceNodes", ())},
        "mounts": {mount["hostPath"] for edits in all_edits for mount in edits.get("mounts", ())},
        "hooks": [hook["args"][1:] for edits in all_edits for hook in edits.get("hooks", ())],
    }

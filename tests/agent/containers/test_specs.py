"""What a container is given, and how long its devices stay its own."""

from msgspec.structs import replace

from slotwise.agent.containers.specs import build_spec
from slotwise.agent.journal import Journal, JournalEntry
from slotwise.agent.kinds.interface import Kind
from slotwise.agent.plan import UnitStep
from slotwise.agent.step_execution import run_step
from slotwise.hardware.actuator import Hands
from slotwise.model.handles import Handle
from slotwise.model.hosts import Device, Offer
from slotwise.model.orders import Order, Unit
from slotwise.model.records.allocations import Footprint

HANDLE = Handle("mig", device_nodes=("/dev/nvidia0",), variables={"CUDA_VISIBLE_DEVICES": "MIG-1"})
DEVICES = {"gpu": Device("gpu", (Offer("PGPU", handles={0: HANDLE}),))}
ORDER = Order("prepare", Unit("grant", "gpu", 0, "PGPU", attach="container"), Footprint("whole:PGPU:", (0,)))


def test_a_declared_link_is_given_as_the_node_that_it_leads_to(tmp_path):
    (tmp_path / "dev/disk").mkdir(parents=True)
    (tmp_path / "dev/disk/scratch").symlink_to("../sdb")
    spec = build_spec(tmp_path, "job", [Handle("declared", device_nodes=("/dev/disk/scratch",))], None)
    nodes = spec["devices"][0]["containerEdits"]["deviceNodes"]
    assert nodes == [{"path": "/dev/disk/scratch", "hostPath": f"{tmp_path}/dev/sdb"}]


def test_a_unit_is_not_cleaned_while_a_container_that_was_given_it_runs(tmp_path):
    class Counting(Kind):
        cleaned = 0

        def discover(self):
            return DEVICES.values()

        def clean(self, unit, hands):
            self.cleaned += 1

    def start(process, name):
        (folder := tmp_path / f"proc/{process}/ns").mkdir(parents=True)
        (link := folder / "mnt").symlink_to(f"mnt:[{process}]")
        (mount,) = build_spec(tmp_path, name, [HANDLE], None)["devices"][0]["containerEdits"]["mounts"]
        line = f"612 598 0:5 /null {mount['containerPath']} rw,nosuid - devtmpfs udev rw\n"
        (folder.parent / "mountinfo").write_text(line)
        return link

    def clean():
        step = UnitStep("clean", JournalEntry(replace(ORDER, goal="clean"), "pci", {}, ("job",), "delivered"))
        journal = Journal(tmp_path, "boot", read_only=True)
        return run_step(step, kind, journal, Hands(tmp_path, {}), is_offered=True)

    kind, _, ours = Counting({}, tmp_path), start(70, "job-2"), start(71, "job")
    assert (clean().result, "process 71" in clean().reason, kind.cleaned) == ("waiting", True, 0)
    ours.unlink()
    assert (clean().result, kind.cleaned) == ("done", 1)

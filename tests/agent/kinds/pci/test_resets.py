"""A GPU that stays on its host driver is reset between projects, and only then."""

import json
import re
import time
from contextlib import closing, suppress
from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from slotwise.agent import workers
from slotwise.agent.doctor import run_checks
from slotwise.agent.journal import LAST_TENANT_PREFIX, UNKNOWN_TENANTS_NOTE, Journal
from slotwise.agent.loop import Agent
from slotwise.agent.order_sources import LedgerSource
from slotwise.agent.survey_and_plan import open_journal
from slotwise.client.agent_client import AgentClient
from slotwise.kubernetes.dra import checkpoint
from slotwise.kubernetes.dra.slices import build_slices
from slotwise.model.errors import DeviceFault, InUse, NotYet
from slotwise.model.orders import Orders
from slotwise.views.orders import orders_of
from tests.support.bench import Bench, Kernel, Killed
from tests.support.memory import GPU, Memory, ask, gpus, host, vgpu
from tests.support.nvidia import A100, L4, LAYOUTS, Driver
from tests.support.processes import eventually
from tests.support.sysfs import Sysfs

CARD = "0000:3b:00.0"
RESET = [f"unbind={CARD}", "reset=1", f"bind={CARD}"]


def bench_of(folder, driver="amdgpu", ids="1002:740f", settings=""):
    tree = Sysfs(folder)
    card = tree.pci(CARD, ids, "0302", driver=driver, group=1, reset="", driver_override="(null)")
    tree.write(card / "drm/renderD200")
    tree.write(f"bus/pci/drivers/{driver}", bind="", unbind="")
    return Bench(Kernel(tree), f"devices: [{{match: {{kind: gpu}}, offer: whole, {settings}}}]")


def grant(bench, name, project, **more):
    bench.grant(name, GPU, "container")
    bench.held[name] = [replace(unit, project=project, **more) for unit in bench.held[name]]


def changes_for(bench, name, project, **more):
    """Over a whole tenancy, which is prepared again at every look."""
    bench.hands.changes.clear()
    grant(bench, name, project, **more)
    bench.prepare(name)
    bench.prepare(name)
    bench.release(name)
    return list(bench.hands.changes)


def blocked_bench(folder):
    """A monitor has kept the GPU from one project's claim, which has gone."""
    bench = bench_of(folder)
    changes_for(bench, "first", "lab")
    descriptor = bench.hands.open_in_a_process("/dev/dri/renderD200")
    (folder / "proc/77/comm").write_text("rdcd\n")
    with pytest.raises(NotYet):
        changes_for(bench, "second", "other")
    bench.release("second")
    return bench, descriptor


def test_it_is_reset_once_for_each_change_of_project(tmp_path):
    bench = bench_of(tmp_path)
    tenants = enumerate(["lab", "lab", "other", "other", "lab", None, None])
    found = [changes_for(bench, f"job-{number}", project) for number, project in tenants]
    assert found == [[], [], RESET, [], RESET, RESET, RESET]


@pytest.mark.parametrize(("settings", "unit"), [("reset: false", {}), ("", {"adopted": True})])
def test_it_is_not_reset_against_the_config_or_under_an_adopted_workload(tmp_path, settings, unit):
    bench = bench_of(tmp_path, settings=settings)
    changes_for(bench, "first", "lab")
    assert changes_for(bench, "second", "other", **unit) == []


def test_it_waits_for_whoever_has_it_open(tmp_path):
    bench = bench_of(tmp_path)
    changes_for(bench, "first", "lab")
    grant(bench, "second", "other")
    descriptor = bench.hands.open_in_a_process("/dev/dri/renderD200")
    with pytest.raises(NotYet, match=r"must be reset.*process 77"):
        bench.prepare("second")
    descriptor.unlink()
    bench.prepare("second")
    assert bench.hands.changes == RESET


@pytest.mark.parametrize("lives", [1, 2, 3])
def test_an_agent_that_is_killed_meanwhile_finishes_it(tmp_path, lives):
    bench = bench_of(tmp_path)
    changes_for(bench, "first", "lab")
    grant(bench, "second", "other")
    bench.hands.lives = lives
    with suppress(Killed):
        bench.prepare("second")
    bench.look()
    bench.prepare("second")
    assert bench.hands.changes[-2:] == RESET[-2:]


def test_one_that_cannot_be_reset_is_barred_and_tried_again_later(tmp_path, monkeypatch):
    def refuse_reset(path, text):
        if path.name == "reset":
            raise DeviceFault("Inappropriate ioctl for device")
        Kernel.on_write(bench.hands, path, text)

    bench = bench_of(tmp_path)
    monkeypatch.setattr(bench.hands, "on_write", refuse_reset)
    changes_for(bench, "first", "lab")
    with pytest.raises(InUse, match="`reset: false`"):
        changes_for(bench, "second", "other")
    assert bench.hands.changes == [RESET[0], RESET[2]]
    bench.release("second")
    monkeypatch.undo()
    bench.set_up()
    assert "Inappropriate ioctl" in bench.offers[None].barred
    later = time.monotonic() + 301
    monkeypatch.setattr("slotwise.agent.kinds.pci.gpu_resets.time", SimpleNamespace(monotonic=lambda: later))
    bench.set_up()
    assert (bench.hands.changes[2:], bench.offers[None].barred) == (RESET, None)


def test_it_is_barred_until_the_monitor_lets_go(tmp_path):
    bench, descriptor = blocked_bench(tmp_path)
    bench.set_up()
    assert re.search(r"process 77 \(rdcd\).*`reset: false`", bench.offers[None].barred)
    assert bench.hands.changes == []
    descriptor.unlink()
    bench.set_up()
    assert (bench.hands.changes, bench.offers[None].barred) == (RESET, None)
    assert changes_for(bench, "third", "other") == []


def test_the_config_lifts_the_bar(tmp_path):
    bench, _ = blocked_bench(tmp_path)
    bench.config = bench_of(tmp_path / "other", settings="reset: false").config
    bench.look()
    assert changes_for(bench, "third", "other") == []


def test_an_overdue_reset_is_left_to_the_claim_that_holds_it(tmp_path):
    bench = bench_of(tmp_path)
    changes_for(bench, "first", "lab")
    descriptor = bench.hands.open_in_a_process("/dev/dri/renderD200")
    with pytest.raises(NotYet):
        changes_for(bench, "second", "other")
    descriptor.unlink()
    bench.look()
    bench.set_up()
    assert bench.hands.changes == []
    bench.prepare("second")
    assert (bench.hands.changes, bench.offers[None].barred) == (RESET, None)


def test_kubernetes_is_not_offered_a_barred_gpu(tmp_path):
    def published():
        offerings = checkpoint.devices_to_publish(
            checkpoint.Checkpoint(owned=frozenset([CARD])), bench.seen.host
        )
        return sum(len(published.devices) for published in build_slices("node", offerings, "unsupported")[0])

    bench, descriptor = blocked_bench(tmp_path)
    assert published() == 0
    descriptor.unlink()
    bench.set_up()
    assert published() == 1


@pytest.mark.parametrize(
    ("monitor", "has_tool", "settings", "warns"),
    [
        ("dcgm-exporter", True, "", True),
        ("dcgm-exporter", True, "reset: false", False),
        ("nvidia-persiste", True, "", False),
        ("nvidia-persiste", False, "", False),
        ("nv-fabricmanage", False, "", True),
    ],
)
def test_the_doctor_warns_of_monitors(tmp_path, monkeypatch, monitor, has_tool, settings, warns):
    bench = bench_of(tmp_path, "nvidia", "10de:20b0", settings)
    monkeypatch.setattr("shutil.which", lambda name: name if has_tool else None)
    bench.hands.open_in_a_process("/dev/dri/renderD200")
    (tmp_path / "proc/77/comm").write_text(f"{monitor}\n")
    checks = run_checks(tmp_path, lambda: replace(bench.config, manage=True))
    assert any(monitor in check.finding and "`reset: false`" in check.remedy for check in checks) == warns


@pytest.mark.parametrize("was_unmanaged", [False, True])
def test_only_a_host_that_was_unmanaged_awaits_a_reset(tmp_path, monkeypatch, server, client, was_unmanaged):
    def hands_with(root, notes, *_):
        hands.notes = notes
        return hands

    bench = bench_of(tmp_path / "box")
    monkeypatch.setattr(workers, "Hands", hands_with)
    monkeypatch.setattr("slotwise.agent.survey.read_fingerprints", lambda *_, **__: ["one-machine"])
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    hands, request = bench.hands, ask(it=GPU) | {"attach": "container"}
    descriptor = hands.open_in_a_process("/dev/dri/renderD200")
    (hands.root / "proc/77/comm").write_text("rdcd\n")
    config = replace(bench.config, manage=not was_unmanaged, cdi_folder=str(tmp_path / "cdi"))
    with closing(AgentClient(server.url, server.token)) as link:
        agent = Agent(hands.root, lambda: config, LedgerSource(link))

        def until(holds):
            def after_a_round():
                agent.run_round()
                return holds()

            eventually(after_a_round)

        until(lambda: client.capacity(request).fits == 1)
        config = replace(config, manage=True)
        agent.run_round()
        client.claim("job", request)
        if was_unmanaged:
            until(lambda: "rdcd" in str(client.get_claim("job").pending))
        else:  # A new host needs no reset, so its monitor is no obstacle.
            until(lambda: client.get_claim("job").state == "ready")
        client.release("job")
        until(lambda: not link.orders(bench.seen.host.name).orders)
        assert (client.capacity(request).fits, hands.changes) == (0 if was_unmanaged else 1, [])
        descriptor.unlink()
        until(lambda: client.capacity(request).fits == 1)
        assert hands.changes == RESET * was_unmanaged


def test_nvidias_own_tool_resets_beside_the_persistence_daemon(tmp_path, monkeypatch):
    bench = bench_of(tmp_path, "nvidia", "10de:20b0")
    monkeypatch.setattr("shutil.which", lambda name: f"/usr/bin/{name}")
    monkeypatch.setattr(bench.hands, "on_run", lambda *_: None)
    bench.hands.open_in_a_process("/dev/dri/renderD200")
    (tmp_path / "proc/77/comm").write_text("nvidia-persiste\n")
    changes_for(bench, "first", "lab")
    assert changes_for(bench, "second", "other") == [f"nvidia-smi --gpu-reset --id={CARD}"]


def test_an_older_agents_tenants_are_unknown_until_a_reboot(tmp_path):
    def is_unknown(boot):
        journal = Journal(tmp_path, boot)
        journal.notes["a start in"] = boot
        journal.close()
        return UNKNOWN_TENANTS_NOTE in journal.notes

    assert [is_unknown("first"), is_unknown("first")] == [False, False]
    (tmp_path / "journal.json").write_text(json.dumps({"format": 1, "boot": "first"}))
    assert [is_unknown(boot) for boot in ("first", "first", "second", "second")] == [True, True, False, False]


def test_it_is_reset_once_after_an_unknown_tenant(tmp_path):
    bench = bench_of(tmp_path)
    bench.hands.notes[UNKNOWN_TENANTS_NOTE] = "yes"
    assert [changes_for(bench, name, "lab") for name in ("first", "second")] == [RESET, []]


def test_a_tenant_from_before_the_upgrade_keeps_it_untouched(tmp_path):
    bench = bench_of(tmp_path)
    grant(bench, "running", "lab")
    bench.prepare("running")
    del bench.hands.notes[f"last tenant of {CARD}"]
    bench.hands.notes[UNKNOWN_TENANTS_NOTE] = "yes"
    bench.prepare("running")
    bench.release("running")
    assert bench.hands.changes == []
    assert changes_for(bench, "next", "other") == RESET


@pytest.fixture
def driver(tmp_path, monkeypatch):
    def on_run(command, *more):
        if command[0] == "nvidia-smi":
            assert not found.vfs()
        else:
            Driver.on_run(found, command, *more)

    found = Driver(Sysfs(tmp_path / "box"), monkeypatch)
    monkeypatch.setattr("shutil.which", lambda name: f"/usr/bin/{name}")
    monkeypatch.setattr(found, "on_run", on_run)
    return found


def nvidia_bench(driver, settings, **card):
    driver.add(**card)
    bench = Bench(driver, f"manage: true\ndevices: [{{match: {{kind: gpu}}, {settings}}}]")
    bench.set_up()
    return bench


def resets(driver):
    return sum("--gpu-reset" in change for change in driver.changes)


def split(bench, need, attach):
    bench.grant("part", need, attach)
    with pytest.raises(NotYet, match="just been reset"):
        bench.prepare("part")
    bench.look()
    return bench.prepare("part") + bench.claim("another part", need, attach)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_it_is_reset_before_its_first_vgpu(driver, layout):
    bench = nvidia_bench(driver, "offer: [whole, vgpus]", types=L4, layout=layout)
    changes_for(bench, "whole", "lab")
    handles = split(bench, vgpu("L4-6Q"), "vm")
    assert (resets(driver), [handle["prepared"] for handle in handles]) == (1, [True, True])
    bench.release("part")
    bench.release("another part")
    assert changes_for(bench, "whole again", "other") == []


def test_it_is_reset_before_its_first_mig_instance(driver):
    bench = nvidia_bench(driver, "offer: [whole, mig]", profiles=A100)
    changes_for(bench, "whole", "lab")
    with driver.state() as state:
        state["gpus"][0]["mig"] = "on"
    bench.look()
    split(bench, vgpu("1g.5gb"), "container")
    assert (resets(driver), len(driver.gpu["instances"])) == (1, 2)


@pytest.mark.parametrize(("offer", "later"), [("[whole, vgpus]", 1), ("vgpus", 0)])
def test_an_unknown_tenant_causes_no_reset_under_a_part(driver, offer, later):
    bench = nvidia_bench(driver, f"offer: {offer}", types=L4, layout="gpu")
    bench.claim("running", vgpu("L4-6Q"))
    driver.notes[UNKNOWN_TENANTS_NOTE] = "yes"
    bench.claim("beside it", vgpu("L4-6Q"))
    assert resets(driver) == 0
    bench.release("running")
    bench.release("beside it")
    with suppress(NotYet):
        bench.claim("later", vgpu("L4-6Q"))
    assert resets(driver) == later


def test_it_is_reset_whole_after_another_project_had_a_vf(tmp_path, monkeypatch):
    tree = Sysfs(tmp_path)
    files = {"driver": "amdgpu", "reset": "", "driver_override": "(null)"}
    card = tree.pci(CARD, "1002:740f", "0302", group=1, sriov_totalvfs=1, sriov_numvfs=1, **files)
    (vf,) = tree.vfs(card, 1, "1002:7410", "0302", group=2, **files)
    tree.write(card / "drm/renderD200")
    tree.write(vf / "drm/renderD201")
    tree.write("bus/pci/drivers/amdgpu", bind="", unbind="")

    def on_write(path, text):
        if path.name == "sriov_numvfs":
            tree.link(card / "virtfn0", vf) if int(text) else (card / "virtfn0").unlink()
        Kernel.on_write(bench.hands, path, text)

    bench = Bench(Kernel(tree), "devices: [{match: {kind: gpu}, offer: [whole, vfs]}]")
    monkeypatch.setattr(bench.hands, "on_write", on_write)
    bench.grant("part", {"class": "VGPU"}, "container")
    bench.held["part"] = [replace(unit, project="lab") for unit in bench.held["part"]]
    bench.prepare("part")
    bench.release("part")
    assert changes_for(bench, "whole", "other") == ["sriov_numvfs=0", *RESET, "sriov_numvfs=1"]
    assert changes_for(bench, "again", "other") == []


def test_the_ledger_and_kubernetes_tell_the_agent_whose_unit_it_is():
    memory = Memory(host("h", *gpus(1), managed=True))
    memory.claim(ask(it=GPU), project="lab")
    (order,) = orders_of(memory.fleet, "h").orders
    held = checkpoint.Checkpoint(
        holds=(checkpoint.HeldUnit(checkpoint.ClaimReference("uid", "lab", "job"), "gpu", order),)
    )
    (pods,) = checkpoint.merge_orders(held, None, Orders()).orders
    assert (order.unit.project, pods.unit.project) == ("lab", "namespace/lab")


@pytest.mark.parametrize("managed", [True, False])
def test_a_journal_forgets_its_last_tenants_after_a_time_without_manage(tmp_path, monkeypatch, managed):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    with closing(open_journal(bench_of(tmp_path / "box").hands.root, read_only=True)) as journal:
        journal.note_unknown_tenants(orders_of(Memory().fleet, "box"))
        journal.notes[note := f"{LAST_TENANT_PREFIX}0000:01:00.0"] = "grant lab"
        journal.note_unknown_tenants(orders_of(Memory(host("box", *gpus(1), managed=managed)).fleet, "box"))
        assert (note in journal.notes, UNKNOWN_TENANTS_NOTE in journal.notes) == (managed, not managed)

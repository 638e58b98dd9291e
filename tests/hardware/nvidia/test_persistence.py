"""Persistence mode and the unbindLock, as a GPU leaves the nvidia driver and comes back."""

import pytest
from msgspec.structs import replace

from slotwise.model.errors import NotYet
from tests.support.bench import Bench, Killed
from tests.support.nvidia import GPU, L4
from tests.support.nvidia_daemons import Persistenced, Process, nvidia_host

WHOLE = {"class": "PGPU"}
CONFIG = "manage: true\ndevices: [{match: {kind: gpu}, offer: whole}]"


@pytest.fixture
def host(monkeypatch):
    with nvidia_host(monkeypatch) as host:
        yield host


@pytest.fixture
def bench(host):
    """A vGPU host, whose GPU has an unbindLock, and is open in the daemon."""
    host.add(position={"reset": ""})
    (host.proc_folder(GPU) / "unbindLock").write_text("0")
    host.persistenced = Persistenced(host)
    return Bench(host, CONFIG)


def state_of(host):
    return host.driver_of(GPU), host.persistenced.held, host.is_locked(GPU)


AS_FOUND = ("nvidia", [GPU], False)


def test_the_daemon_lets_go_for_a_vm_and_then_has_the_gpu_again(host, bench):
    assert bench.claim("vm", WHOLE)[0]["prepared"]
    bench.set_up()
    assert state_of(host) == ("vfio-pci", [], False)
    bench.release("vm")
    assert state_of(host) == AS_FOUND


@pytest.mark.slow
@pytest.mark.parametrize("lives", range(1, 10))
@pytest.mark.parametrize("is_released_at_once", [False, True])
def test_a_crash_after_any_change_loses_neither(host, bench, lives, is_released_at_once):
    host.lives = lives
    bench.grant("vm", WHOLE)
    with pytest.raises(Killed):
        bench.prepare("vm")
        bench.release("vm")
    bench.set_up()
    if not is_released_at_once:
        assert bench.prepare("vm")[0]["prepared"]
    bench.release("vm")
    assert state_of(host) == AS_FOUND


def test_a_user_that_only_the_driver_sees_keeps_the_gpu_on_it(host, bench, monkeypatch):
    bench.grant("vm", WHOLE)
    with monkeypatch.context() as patch, pytest.raises(NotYet, match="refuses the unbindLock"):
        patch.setattr(host, "is_open", lambda _: True)
        bench.prepare("vm")
    bench.release("vm")
    assert state_of(host) == AS_FOUND


def test_a_monitor_is_named_and_the_mode_stays_on(host, bench):
    Process(host.root, 70, "nv-hostengine").open("/dev/nvidia0")
    with pytest.raises(NotYet, match=r"process 70 \(nv-hostengine\)"):
        bench.claim("vm", WHOLE)
    assert state_of(host) == AS_FOUND


def test_nothing_is_unbound_while_the_daemon_does_not_answer(host, bench):
    host.persistenced.stop_answering()
    with pytest.raises(NotYet, match="nvidia-persistenced does not answer"):
        bench.claim("vm", WHOLE)
    assert state_of(host) == AS_FOUND


def test_a_reset_that_unbinds_keeps_the_mode(host, bench, monkeypatch):
    monkeypatch.setattr("shutil.which", lambda _: None)
    for project in ("lab", "other"):
        bench.grant(project, WHOLE, "container")
        bench.held[project] = [replace(unit, project=project) for unit in bench.held[project]]
        bench.prepare(project)
        assert state_of(host) == AS_FOUND
        bench.release(project)
    assert host.changes.count("reset=1") == 1


@pytest.mark.slow
def test_a_daemon_that_has_restarted_without_the_gpu_leaves_it_to_the_driver(host, bench):
    bench.claim("vm", WHOLE)
    host.persistenced.stop_answering()
    host.persistenced.process.end()
    host.persistenced = Persistenced(host)
    bench.release("vm")
    assert (host.persistenced.held, host.gpu["persistent"]) == ([], True)


@pytest.mark.slow
def test_the_drivers_own_mode_is_restored_even_if_that_fails_at_first(host):
    host.add(persistent=True)
    bench = Bench(host, CONFIG)
    bench.claim("vm", WHOLE)
    host.update(GPU, busy=True)
    bench.release("vm")
    with pytest.raises(NotYet, match="declines to put"):
        bench.set_up()
    host.update(GPU, busy=False)
    bench.set_up()
    assert host.gpu["persistent"]


def test_a_gpu_without_the_mode_is_not_given_it(host, bench):
    host.persistenced.set_mode(GPU, 0)
    bench.claim("vm", WHOLE)
    bench.release("vm")
    assert (host.persistenced.held, host.gpu.get("persistent")) == ([], None)


@pytest.mark.slow
@pytest.mark.parametrize("script_root", ["", "proc/1/root/", None])
def test_sriov_manage_runs_without_the_daemon_from_wherever_it_is(host, script_root):
    (host.root / "usr/lib/nvidia/sriov-manage").unlink()
    if script_root is not None:
        host.touch(f"{script_root}usr/lib/nvidia/sriov-manage")
    host.add(types=L4, layout="typed_vfs")
    host.persistenced = Persistenced(host)
    bench = Bench(host, "manage: true\ndevices: [{match: {kind: gpu}}]")
    bench.set_up()
    assert (len(host.vfs()), host.persistenced.held) == (0 if script_root is None else 8, [GPU])
    assert any("sriov-manage is missing" in warning for warning in bench.seen.warnings) == (
        script_root is None
    )
    assert any(change.startswith("chroot") for change in host.changes) == bool(script_root)


@pytest.mark.slow
def test_a_card_with_vfs_goes_to_a_vm_and_back_beside_the_daemon(host):
    host.add(types=L4, layout="typed_vfs")
    host.persistenced = Persistenced(host)
    bench = Bench(host, "manage: true\ndevices: [{match: {kind: gpu}, offer: [whole, vgpus]}]")
    bench.set_up()
    assert bench.claim("vm", WHOLE)[0]["prepared"]
    bench.release("vm")
    assert (len(host.vfs()), host.persistenced.held) == (8, [GPU])

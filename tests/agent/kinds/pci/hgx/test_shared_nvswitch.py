"""An HGX H100 whose Fabric Manager is in shared NVSwitch mode."""

import pytest
from msgspec.structs import replace

from slotwise.model.errors import DeviceFault, InUse, NotYet
from tests.support.bench import Killed
from tests.support.nvidia_boards import ALL_MODULES, CONFIG, BoardBench
from tests.support.nvidia_servers import ALL_LINKS, NVSWITCHES

slow = pytest.mark.slow


@pytest.fixture
def bench(host):
    return BoardBench(host, mode=1)


def partitions(bench):
    bench.look()
    return [bench.device(module_id).attributes.get("fabric_partitions") for module_id in (1, 2, 8)]


PARTITIONS = ["0:8,1:4,3:2,7:1", "0:8,1:4,4:2,8:1", "0:8,2:4,6:2,14:1"]


def as_tenants_have_had(bench, name):
    bench.held[name] = [replace(unit, is_new=False) for unit in bench.held[name]]


def test_a_vms_partition_is_active_from_before_its_gpus_move_until_before_they_return(host, bench):
    assert partitions(bench) == PARTITIONS
    bench.give("vm", [1, 3])
    assert host.fabric_manager.active == [[1, 3]]
    assert host.changes[0].endswith("activate socket 3")
    assert all(bench.offer(module_id).handles[0].prepared for module_id in (1, 3))
    host.changes.clear()
    bench.step("prepare", "vm")
    bench.take_back("vm")
    assert [change.endswith("deactivate socket 3") for change in host.changes[:2]] == [True, False]
    assert (host.fabric_manager.active, len(host.persistenced.held)) == ([], 8)
    assert {host.driver_of(address) for address in NVSWITCHES} == {"nvidia-nvswitch"}


def test_neighbours_on_the_pci_bus_are_no_partition(host, bench):
    bench.hold("vm", [4, 1])
    with pytest.raises(InUse, match=r"no partition that is exactly 0000:43:00\.0, 0000:52:00\.0"):
        bench.step("prepare", "vm")
    assert host.changes == []


@slow
def test_replicas_of_one_claim_are_kept_apart(host, bench):
    bench.hold("gang", [1, 3], replica=0)
    bench.hold("gang", [2, 4], replica=1)
    bench.step("prepare", "gang")
    bench.give("single", [5])
    assert host.fabric_manager.active == [[1, 3], [2, 4], [5]]
    bench.take_back("gang")
    assert host.fabric_manager.active == [[5]]


@slow
def test_a_container_gets_the_largest_partitions_that_make_up_its_gpus(host, bench):
    bench.give("job", [1, 3, 5], "container")
    assert host.fabric_manager.active == [[1, 3], [5]]
    bench.take_back("job")
    assert host.fabric_manager.active == []


@slow
@pytest.mark.parametrize(
    ("witness", "is_answering"), [("the journal", False), ("the ledger", False), ("the ledger", True)]
)
def test_partitions_outlast_vfio_and_a_restart(host, bench, witness, is_answering):
    bench.set_up()
    bench.give("vm", ALL_MODULES)
    (host.notes if witness == "the ledger" else bench.known).clear()
    host.restart_agent()
    if not is_answering:
        host.fabric_manager.stop()
    assert partitions(bench) == partitions(bench) == PARTITIONS


@slow
def test_while_fabric_manager_is_away_nothing_starts_or_ends(host, bench):
    bench.give("old", [1, 3])
    bench.hold("new", [2, 4])
    host.fabric_manager.stop()
    bench.look()
    assert "cannot be reached" in bench.offer(5).barred
    assert any("Fabric Manager lists no partitions" in warning for warning in bench.seen.warnings)
    host.changes.clear()
    bench.step("prepare", "old")
    for step, name in (("prepare", "new"), ("clean", "old"), ("release", "old")):
        with pytest.raises(NotYet, match="cannot be reached"):
            bench.step(step, name)
    assert host.changes == []


@slow
@pytest.mark.parametrize("arguments", [(), ("--restart",)])
def test_a_restarted_fabric_manager_gets_the_partitions_back(host, bench, arguments):
    bench.give("vm", [5, 6, 7, 8])
    as_tenants_have_had(bench, "vm")
    bench.start_vm(bench.gpus[5])
    host.fabric_manager.stop()
    host.fabric_manager.start(*arguments)
    bench.look()
    host.changes.clear()
    bench.set_up()
    bench.step("prepare", "vm")
    assert [change.split()[-3:] for change in host.changes] == [
        ["resume" if arguments else "activate", "socket", "2"]
    ]
    assert host.fabric_manager.active == [[5, 6, 7, 8]]


@slow
def test_a_restarted_fabric_manager_is_not_told_that_an_unknown_vm_has_no_partition(host, bench):
    bench.give("vm", [1])
    bench.start_vm(bench.gpus[1])
    host.notes.clear()
    host.fabric_manager.stop()
    host.fabric_manager.start("--restart")
    bench.look()
    with pytest.raises(NotYet, match="--set-activated-list"):
        bench.set_up()
    assert host.fabric_manager.state["is_waiting"]


@slow
@pytest.mark.parametrize("lives", [1, 3, 9, 10, 13])
def test_a_crash_after_any_change_leaves_no_partition_active(host, bench, lives):
    host.lives = lives
    with pytest.raises(Killed):
        bench.give("vm", [1, 3])
        bench.take_back("vm")
    bench.look()
    bench.step("release", "vm")
    assert (host.fabric_manager.active, len(host.persistenced.held)) == ([], 8)


@slow
def test_a_partition_stays_until_its_vm_has_left_all_its_gpus_even_without_the_journal(host, bench):
    bench.give("vm", [1, 3])
    as_tenants_have_had(bench, "vm")
    host.notes.clear()
    bench.start_vm(bench.gpus[3])
    with pytest.raises(NotYet, match="open through VFIO"):
        bench.step("clean", "vm")
    assert host.fabric_manager.active == [[1, 3]]
    bench.start_vm(bench.gpus[3], is_running=False)
    bench.take_back("vm")
    assert host.fabric_manager.active == []


@slow
def test_anothers_partition_is_neither_handed_out_nor_deactivated(host, bench):
    host.fabric_manager.update(active=[1])
    bench.look()
    assert [bool(bench.offer(module_id).barred) for module_id in ALL_MODULES] == [True] * 4 + [False] * 4
    bench.hold("vm", [1, 3])
    with pytest.raises(NotYet, match="partition 1 is still active"):
        bench.step("prepare", "vm")
    bench.take_back("vm")
    assert host.fabric_manager.active == [[1, 2, 3, 4]]


@slow
def test_a_link_that_fails_is_the_gpus_fault(host, bench):
    host.fabric_manager.update(has_broken_link=True)
    with pytest.raises(DeviceFault, match="does not activate partition 3: an NVLink has failed"):
        bench.give("vm", [1, 3])


@slow
def test_a_gpu_that_nvml_has_never_seen_needs_its_module_id_from_the_config(host, bench):
    address = bench.gpus[1]
    host.persistenced.set_mode(address, 0)
    host.unbind(address)
    host.bind(address, "vfio-pci")
    bench.known.clear()
    assert partitions(bench) == [None, *PARTITIONS[1:]]
    assert "`module_id` is unknown" in bench.offer(1).barred
    assert [verdict for verdict, _ in bench.findings("Fabric Manager")] == ["ok", "fault"]
    rule = replace(bench.config.devices[0], attributes={"module_id": "1"})
    selector = replace(rule.selector, patterns={"address": (address,)})
    bench.config = replace(bench.config, devices=(replace(rule, selector=selector), *bench.config.devices))
    assert partitions(bench) == PARTITIONS
    assert not bench.offer(1).handles[0].prepared  # Nothing may be attached before its partition is active.
    bench.give("vm", [1])
    assert bench.offer(1).handles[0].prepared


@slow
def test_gpus_outside_an_active_partition_are_sound_and_of_one_island(host, bench):
    for module_id, address in bench.gpus.items():
        host.update(address, peers=[], links=ALL_LINKS if module_id == 1 else [None] * 18)
    bench.look()
    states = {(device.fault, device.attributes["nvlink_island"]) for device in bench.seen.host.devices}
    assert states == {(None, "0000:1b:00.0")}


@slow
def test_held_gpus_keep_their_mode_until_a_fabric_manager_with_its_own_config_is_back(host, bench):
    bench.give("vm", ALL_MODULES)
    host.fabric_manager.stop()
    host.touch("usr/share/nvidia/nvswitch/fabricmanager.cfg", "FABRIC_MODE=0")
    host.notes.clear()
    assert partitions(bench) == PARTITIONS
    host.fabric_manager.start()
    assert partitions(bench) == ["0:8"] * 3


@slow
def test_an_unmanaged_host_reports_the_partitions_too(host):
    bench = BoardBench(host, mode=1, config=CONFIG.replace("true", "false"))
    assert partitions(bench) == PARTITIONS
    assert [verdict for verdict, _ in bench.findings("Fabric Manager")] == ["ok", "warning"]

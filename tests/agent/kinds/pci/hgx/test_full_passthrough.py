"""An HGX H100 whose Fabric Manager is in bare-metal mode, or absent."""

import shutil

import pytest
from msgspec.structs import replace

from slotwise.hardware.host_critical_devices import read_critical_uses
from slotwise.model.errors import DeviceFault, InUse, NotYet
from tests.support.bench import Killed
from tests.support.nvidia_boards import ALL_MODULES, CONFIG, BoardBench
from tests.support.nvidia_daemons import Process
from tests.support.nvidia_servers import NVSWITCHES

slow = pytest.mark.slow
FIRST_GPU = 2  # This is the module id of the GPU with the lowest address.


def switch_drivers(host):
    return {host.driver_of(address) for address in NVSWITCHES}


def add_bridge(host):
    bridge = [f"0000:05:00.{function}" for function in range(4)]
    for index, address in enumerate(bridge):
        vpd = b"\x90\x10\x00VA\x0dSMDL=SW_MNG  \x78" if index < 2 else b"\x78"
        host.sysfs.pci(address, "15b3:1021", "0207", driver="mlx5_core", group=50 + index, vpd=vpd)
    return bridge


def assert_as_found(host):
    assert switch_drivers(host) == {"nvidia-nvswitch"}
    assert len(host.persistenced.held) == len(host.fabric_manager.served_gpus) == 8
    assert host.fabric_manager.process


@slow
def test_a_vm_with_all_gpus_gets_the_switches_and_the_host_gets_them_back(host):
    bench = BoardBench(host, mode=0)
    bench.give("vm", ALL_MODULES)
    bench.set_up()
    handle = bench.offer(FIRST_GPU).handles[0]
    assert (handle.prepared, list(handle.companions)) == (True, NVSWITCHES)
    assert {f"/dev/vfio/{group}" for group in range(30, 34)} < set(handle.device_nodes)
    assert (switch_drivers(host), host.fabric_manager.process) == ({"vfio-pci"}, None)

    bench.start_vm(NVSWITCHES[2])
    with pytest.raises(NotYet, match="open through VFIO"):
        bench.step("clean", "vm")
    bench.start_vm(NVSWITCHES[2], is_running=False)
    host.changes.clear()
    bench.held["slowest"] = [bench.held["vm"].pop()]
    bench.take_back("vm")
    assert host.changes[:4] == ["reset=1"] * 4
    bench.set_up()
    assert "not yet back" in bench.offer(FIRST_GPU).barred
    bench.hold("job", [1], "container")
    with pytest.raises(NotYet, match="not yet back"):
        bench.step("prepare", "job")
    bench.take_back("slowest")
    bench.set_up()
    bench.step("prepare", "job")
    assert_as_found(host)
    assert (bench.offer(FIRST_GPU).barred, bench.offer(FIRST_GPU).handles[0].companions) == (None, ())


@slow
@pytest.mark.parametrize("lives", [1, 3, 15, 46, 51, 94])
def test_a_crash_loses_neither_a_switch_nor_fabric_manager(host, lives):
    bench = BoardBench(host, mode=0)
    host.lives = lives
    with pytest.raises(Killed):
        bench.give("vm", ALL_MODULES)
        bench.take_back("vm")
        bench.set_up()
    bench.look()
    if "vm" in bench.held:
        bench.take_back("vm")
    bench.set_up()
    assert_as_found(host)


@pytest.mark.parametrize(
    ("mode", "module_ids", "partitions"), [(0, [1], "0:8"), (0, [1, 3], "0:8"), (None, [1, 3], "0:8,3:1")]
)
def test_a_vm_gets_no_part_of_the_board(host, mode, module_ids, partitions):
    bench = BoardBench(host, mode)
    assert bench.device(1).attributes["fabric_partitions"] == partitions
    with pytest.raises(InUse, match=f"cannot have {len(module_ids)} of this NVSwitch board's 8 GPUs"):
        bench.give("vm", module_ids)
    bench.give("job", [5, 6, 7], "container")
    assert host.changes == []


def test_the_routes_of_a_stopped_fabric_manager_still_keep_single_gpus_from_vms(host):
    bench = BoardBench(host, mode=0)
    bench.set_up()
    host.fabric_manager.stop()
    with pytest.raises(InUse, match="disable Fabric Manager and reboot"):
        bench.give("vm", [1])


@slow
def test_eight_vms_of_one_claim_get_no_switch(host):
    bench = BoardBench(host)
    for module_id in ALL_MODULES:
        bench.hold("gang", [module_id], replica=module_id)
    bench.step("prepare", "gang")
    assert (switch_drivers(host), host.gpus_on_driver()) == ({"nvidia-nvswitch"}, [])


@slow
def test_the_switches_leave_the_handle_of_a_vm_that_no_longer_has_all_gpus(host):
    bench = BoardBench(host)
    bench.give("vm", ALL_MODULES)
    bench.held["other"] = [replace(bench.held["vm"].pop(), claim="other")]
    bench.look()
    assert bench.offer(FIRST_GPU).handles[0].companions == ()


@slow
def test_a_vm_that_has_had_a_part_keeps_it_with_a_warning(host):
    bench = BoardBench(host)
    bench.hold("vm", [1, 3], is_new=False)
    bench.step("prepare", "vm")
    assert len(host.gpus_on_driver()) == 6
    assert any("the GPUs of vm have no NVLink" in warning for warning in bench.seen.warnings)


@slow
def test_a_vm_that_runs_without_the_switches_gets_them_once_it_has_stopped(host):
    bench = BoardBench(host)
    for address in bench.gpus.values():
        host.persistenced.set_mode(address, 0)
    host.reboot_with(dict.fromkeys(bench.gpus.values(), "vfio-pci"))
    bench.start_vm(*bench.gpus.values())
    bench.hold("vm", ALL_MODULES, is_new=False)
    bench.step("prepare", "vm")
    assert host.changes == []
    bench.start_vm(*bench.gpus.values(), is_running=False)
    bench.look()
    bench.step("prepare", "vm")
    assert switch_drivers(host) == {"vfio-pci"}


@slow
@pytest.mark.parametrize("node", ["/dev/nvidia5", "/dev/nvidia-nvswitch0"])
def test_the_switches_stay_while_anything_else_uses_the_board(host, node):
    bench = BoardBench(host, mode=0)
    bench.hold("vm", ALL_MODULES)
    Process(host.root, 70, "trainer").open(node)
    with pytest.raises(NotYet, match=r"process 70 \(trainer\)"):
        bench.step("prepare", "vm")
    assert host.changes == []


@slow
def test_a_switch_in_a_group_with_a_stranger_goes_nowhere(host):
    host.sysfs.pci("0000:0b:00.0", "11f8:4128", "0580", driver="switchtec", group=30)
    bench = BoardBench(host, mode=0)
    assert bench.findings("NVSwitches")[0][0] == "fault"
    with pytest.raises(InUse, match="shares IOMMU group 30 with 0000:0b"):
        bench.give("vm", ALL_MODULES)
    assert host.changes == []


@slow
def test_a_fabric_manager_that_does_not_start_keeps_the_gpus_barred(host):
    bench = BoardBench(host, mode=0)
    bench.give("vm", ALL_MODULES)
    bench.take_back("vm")
    host.fabric_manager.update(is_masked=True)
    with pytest.raises(DeviceFault, match="masked"):
        bench.set_up()
    assert bench.offer(1).barred
    host.fabric_manager.update(is_masked=False)
    bench.set_up()
    assert_as_found(host)


def test_a_fabric_manager_outside_systemd_keeps_the_gpus_from_vms(host):
    shutil.rmtree(host.root / "run/systemd")
    bench = BoardBench(host, mode=0)
    assert (bench.capacity({"class": "PGPU"}), bench.capacity({"class": "PGPU"}, "container")) == (0, 8)
    assert bench.findings("NVSwitches")[0][0] == "warning"


@pytest.mark.parametrize(
    ("settings", "offered_switches", "has_partitions", "verdict"),
    [
        ("manage: true", 0, True, "ok"),
        ("manage: false", 4, False, "warning"),
        ("manage: true\nexclude: [{kind: nvswitch}]", 0, False, "warning"),
    ],
)
def test_who_looks_after_the_switches(host, settings, offered_switches, has_partitions, verdict):
    bench = BoardBench(host, config=f"{settings}\ndevices: [{{match: {{vendor_id: '10de'}}}}]")
    assert len(bench.seen.host.devices) == 8 + offered_switches
    assert ("fabric_partitions" in bench.device(1).attributes) == has_partitions
    assert [found for found, _ in bench.findings("NVSwitches")] == [verdict]


@slow
def test_the_bridge_of_a_b200_stands_for_its_switches(host):
    bridge = add_bridge(host)
    host.sysfs.pci(
        "0000:f0:00.0", "10de:27b8", "0302", driver="vfio-pci", group=60
    )  # This is not of the board.
    bench = BoardBench(host, mode=0, config=CONFIG.replace("]", ", {match: {kind: nic}}]"))
    for address in NVSWITCHES:
        (host.root / "sys/bus/pci/devices" / address).unlink()
    assert list(read_critical_uses(host.root)) == bridge
    bench.give("vm", ALL_MODULES)
    assert list(bench.offer(FIRST_GPU).handles[0].companions) == bridge
    assert len(bench.seen.host.devices) == 8 + 8 + 1


@slow
def test_a_guests_routes_behind_a_bridge_keep_single_gpus_from_vms(host):
    add_bridge(host)
    bench = BoardBench(host)
    for address in NVSWITCHES:
        (host.root / "sys/bus/pci/devices" / address).unlink()
    bench.give("board", ALL_MODULES)
    bench.take_back("board")
    assert bench.device(1).attributes["fabric_partitions"] == "0:8"
    with pytest.raises(InUse, match="cannot have 1 of"):
        bench.give("vm", [1])

import msgspec
import pytest

from slotwise.attach.environment import build_variables
from slotwise.model.errors import DeviceFault, NotYet
from slotwise.model.handles import Handle
from tests.support.amd import Mi300xKernel
from tests.support.bench import Bench
from tests.support.memory import GPU, ask, vgpu

GPUS = "manage: true\ndevices: [{match: {kind: gpu}}]"
FIRST = "0000:05:00.0"
EIGHTH = vgpu("cpx_nps1")


def render_minors(handle):
    nodes = msgspec.convert(handle, Handle, from_attributes=True).device_nodes
    return [int(node.removeprefix("/dev/dri/renderD")) for node in nodes if "renderD" in node]


def test_each_partition_has_its_own_render_node_and_the_whole_has_all(tmp_path):
    bench = Bench(Mi300xKernel(tmp_path, "SPX", "CPX", "DPX"), GPUS)
    assert [
        {offer.type: [render_minors(handle) for handle in offer.handles.values()] for offer in device.offers}
        for device in bench.seen.host.devices
    ] == [
        {None: [[128]]},
        {None: [list(range(136, 144))], "cpx_nps1": [[minor] for minor in range(136, 144)]},
        {None: [[144, 145]], "dpx_nps1": [[144], [145]]},
    ]
    assert {device.attributes["xgmi_hive"] for device in bench.seen.host.devices} == {"5a17c0de00c0ffee"}
    assert bench.seen.warnings == []


def test_partitions_go_to_containers_and_exclude_the_whole(tmp_path):
    bench = Bench(Mi300xKernel(tmp_path, "CPX"), GPUS)
    assert (bench.capacity(EIGHTH), bench.capacity(EIGHTH, "container")) == (0, 8)
    (handle,) = bench.claim("job", EIGHTH, "container")
    assert list(handle["device_nodes"]) == ["/dev/dri/card0", "/dev/dri/renderD128", "/dev/kfd"]
    assert (bench.capacity(GPU, "container"), bench.capacity(EIGHTH, "container")) == (0, 7)
    descriptor = bench.hands.open_in_a_process("/dev/dri/renderD128")
    with pytest.raises(NotYet, match="renderD128 is open"):
        bench.release("job")
    descriptor.unlink()
    bench.release("job")
    assert (bench.capacity(GPU, "container"), bench.hands.changes) == (1, ["run_cleaner_shader=0"])


def test_only_the_released_partition_is_wiped(tmp_path):
    bench = Bench(Mi300xKernel(tmp_path, "CPX"), GPUS)
    for name in ("first", "second", "third"):
        bench.claim(name, EIGHTH, "container")
    (unit,) = bench.held["second"]
    bench.release("second")
    assert bench.hands.changes == [f"run_cleaner_shader={unit.slot}"]
    assert unit.slot


@pytest.mark.parametrize(("settings", "capacity"), [("", 0), (", reset: false", 8), (", clean: 'true'", 8)])
def test_partitions_that_cannot_be_wiped_are_withheld_unless_the_rule_says_what_to_do(
    tmp_path, settings, capacity
):
    kernel = Mi300xKernel(tmp_path, "CPX")
    (kernel.folder(FIRST) / "run_cleaner_shader").unlink()
    bench = Bench(kernel, f"manage: true\ndevices: [{{match: {{kind: gpu}}{settings}}}]")
    assert (bench.capacity(EIGHTH, "container"), bench.capacity(GPU, "container")) == (capacity, 1)
    if capacity:
        bench.claim("job", EIGHTH, "container")
        bench.release("job")
    else:
        assert "Upgrade amdgpu" in bench.offers["cpx_nps1"].barred


def test_a_cleaner_shader_that_the_firmware_is_too_old_to_run_does_not_count(tmp_path):
    kernel = Mi300xKernel(tmp_path, "CPX")
    kernel.sysfs.write(kernel.folder(FIRST) / "fw_version", mec_fw_version="0x00000098")
    assert Bench(kernel, GPUS).capacity(EIGHTH, "container") == 0


def test_a_partition_whose_driver_has_lost_the_cleaner_shader_is_quarantined(tmp_path):
    bench = Bench(Mi300xKernel(tmp_path, "CPX"), GPUS)
    bench.claim("job", EIGHTH, "container")
    (bench.hands.folder(FIRST) / "run_cleaner_shader").unlink()
    with pytest.raises(DeviceFault, match="no cleaner shader"):
        bench.release("job")


def test_a_partition_that_a_stranger_uses_is_occupied(tmp_path):
    kernel = Mi300xKernel(tmp_path, "CPX")
    kernel.open_in_a_process("/dev/dri/renderD131")
    bench = Bench(kernel, GPUS)
    assert bench.offers["cpx_nps1"].occupied == (3,)
    assert (bench.capacity(GPU, "container"), bench.capacity(EIGHTH, "container")) == (0, 7)


def test_a_gpu_keeps_its_hive_in_a_vm_and_gets_its_mode_back(tmp_path):
    bench = Bench(Mi300xKernel(tmp_path, "CPX"), GPUS)
    bench.claim("vm", GPU)
    assert "xgmi_hive" in bench.known[FIRST]
    bench.release("vm")
    assert bench.capacity(EIGHTH, "container") == 8


def test_a_gpu_that_the_kernel_cannot_reset_is_quarantined_after_its_vm(tmp_path):
    bench = Bench(Mi300xKernel(tmp_path, "SPX"), GPUS)
    (bench.hands.folder(FIRST) / "reset").unlink()
    bench.claim("vm", GPU)
    with pytest.raises(DeviceFault, match="no way to reset it"):
        bench.release("vm")


def test_the_reset_after_a_tenant_of_the_whole_keeps_the_mode(tmp_path):
    bench = Bench(Mi300xKernel(tmp_path, "CPX"), GPUS)
    bench.claim("whole", GPU, "container")
    bench.release("whole")
    with pytest.raises(NotYet, match="just been reset"):
        bench.claim("part", EIGHTH, "container")
    bench.look()
    assert render_minors(bench.prepare("part")[0]) == [128]


@pytest.mark.parametrize(("mode", "partitions"), [("SPX", 1), ("DPX", 2)])
def test_a_partition_of_a_former_mode_waits_and_can_be_released(tmp_path, mode, partitions):
    bench = Bench(Mi300xKernel(tmp_path, "CPX"), GPUS)
    bench.claim("job", EIGHTH, "container")
    bench.hands.set_mode(FIRST, mode)
    bench.look()
    assert bench.capacity({"class": "VGPU"}, "container") == bench.capacity(GPU, "container") == 0
    with pytest.raises(NotYet, match="no longer partitioned as cpx_nps1"):
        bench.prepare("job")
    bench.release("job")
    assert bench.capacity(GPU, "container") == 1
    assert bench.hands.changes == [f"run_cleaner_shader={index}" for index in range(partitions)]


def test_rocm_is_told_of_its_gpus_only_if_all_of_them_can_be_named(tmp_path):
    bench = Bench(Mi300xKernel(tmp_path, "SPX", "SPX", "CPX"), GPUS)
    first, second, partitioned = (device.offers[0].handles[0] for device in bench.seen.host.devices)
    named = build_variables([first, second])["ROCR_VISIBLE_DEVICES"]
    assert named == "GPU-00000000000000a0,GPU-00000000000000a1"
    assert "ROCR_VISIBLE_DEVICES" not in build_variables([first, partitioned])


def test_an_mi300x_host_through_discovery_a_claim_a_fault_its_repair_and_release(tmp_path):
    kernel = Mi300xKernel(tmp_path, *["SPX"] * 6, "CPX", "CPX")
    bench = Bench(kernel, GPUS)
    whole_hive = ask({"same": "xgmi_hive"}, gpu=GPU | {"count": 8})
    assert (bench.ledger.capacity(whole_hive), bench.capacity(EIGHTH, "container")) == (1, 16)

    handles = bench.claim("job", vgpu("cpx_nps1", 2) | {"where": {"device": "0000:e5:00.0"}}, "container")
    assert [render_minors(handle) for handle in handles] == [[184], [185]]
    assert bench.capacity(EIGHTH, "container") == 14

    counters = kernel.folder("0000:e5:00.0") / "ras"
    kernel.sysfs.write(counters, umc_err_count="ue: 1\nce: 40")
    bench.look()
    assert "degraded" in bench.ledger.show("job")["states"]
    assert (bench.capacity(EIGHTH, "container"), bench.capacity(GPU)) == (8, 7)

    kernel.sysfs.write(counters, umc_err_count="ue: 0\nce: 40")
    bench.look()
    assert "degraded" not in bench.ledger.show("job").get("states", ())
    assert bench.capacity(EIGHTH, "container") == 14

    bench.release("job")
    assert (bench.ledger.capacity(whole_hive), bench.capacity(EIGHTH, "container")) == (1, 16)

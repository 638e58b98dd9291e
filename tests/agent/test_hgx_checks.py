import pytest

from tests.support.nvidia_boards import BoardBench
from tests.support.nvidia_daemons import Process, nvidia_host
from tests.support.nvidia_servers import NVSWITCHES

pytestmark = pytest.mark.slow


@pytest.fixture
def host(monkeypatch):
    with nvidia_host(monkeypatch) as host:
        yield host


def test_what_stands_between_a_gpu_and_a_vm(host):
    bench = BoardBench(host, mode=0)
    ((verdict, finding),) = bench.findings("persistence")
    assert verdict == "ok" and "holds 8 of the GPUs" in finding
    assert bench.findings("hand-over") == bench.findings(bench.gpus[1]) == []
    Process(host.root, 70, "dcgm-exporter").open("/dev/nvidia3")
    (host.proc_folder(bench.gpus[1]) / "unbindLock").write_text("1")
    host.persistenced.stop_answering()
    assert bench.findings("persistence")[0][0] == "fault"
    assert "open in dcgm-exporter, so" in bench.findings("hand-over")[0][1]
    assert "unbindLock is taken" in bench.findings(bench.gpus[1])[0][1]


def test_shared_mode(host):
    bench = BoardBench(host, mode=1)
    ((verdict, finding),) = bench.findings("Fabric Manager")
    assert verdict == "ok" and "1, 2, 4 or 8 GPUs" in finding
    host.sysfs.write(host.folder(NVSWITCHES[0]), device="0x1af1")
    assert "trains NVLinks at activation" in bench.findings("Fabric Manager")[1][1]
    host.fabric_manager.stop()
    ((verdict, finding),) = bench.findings("Fabric Manager")
    assert verdict == "fault" and "cannot be reached" in finding


def test_a_board_that_is_offered_in_part(host):
    config = "manage: true\ndevices: [{match: {kind: gpu}}]\nexclude: [{address: '1b:00.0'}]"
    ((verdict, finding),) = BoardBench(host, config=config).findings("NVSwitches")
    assert verdict == "warning" and "0000:1b:00.0 cannot go with them" in finding


def test_vgpu_mode(host):
    assert "no partition for a vGPU" in BoardBench(host, mode=2).findings("Fabric Manager")[0][1]

import sys

import pytest

from slotwise.hardware.nvidia import nvfm, nvfm_probe
from slotwise.hardware.nvidia.fabric_manager import find_fabric_manager
from tests.support.nvidia_daemons import H100_PARTITIONS, FabricManager, nvidia_host


@pytest.fixture
def host(monkeypatch):
    with nvidia_host(monkeypatch) as host:
        yield host


def read(host):
    return nvfm.library.read(host.root, find_fabric_manager(host.root).address)


@pytest.mark.parametrize("sdk", [1, 2])
def test_both_versions_of_the_sdk_list_the_partitions(host, sdk):
    FabricManager(host, 1, sdk=sdk).update(active=[4])
    reading = read(host)
    assert [list(partition.module_ids) for partition in reading.partitions] == H100_PARTITIONS
    assert reading.active_ids == {4}


def test_a_call_that_hangs_is_given_up_and_not_repeated_at_once(host):
    fabric_manager = FabricManager(host, 1, hangs=60)
    nvfm.library._seconds = 0.1
    assert read(host).failure == "no answer in 0.1 seconds"
    fabric_manager.update(hangs=0)
    nvfm.library._seconds = 30
    assert read(host).failure == "no answer in 30 seconds"


def test_a_missing_sdk_is_named(host):
    script = "import runpy, sys; probe = runpy.run_path(sys.argv[1]); "
    script += "probe['main'].__globals__['_LIBRARY'] += '.absent'; probe['main'](*sys.argv[2:])"
    library = nvfm.Nvfm(host.root, [sys.executable, "-S", "-c", script, nvfm_probe.__file__])
    assert "install Fabric Manager's development package" in library.read(host.root, str(host.root)).failure

"""The faults of cards that can no longer be read."""

import pynvml
import pytest

from slotwise.hardware.nvidia import nvml
from tests.support.nvidia import Driver

GPU, OTHER = "0000:10:00.0", "0000:11:00.0"
REMAP_FAILED = [f"{GPU} has failed to remap a bad row of its memory"]
NOTICE = f"slotwise: repaired {GPU}"


@pytest.fixture
def driver(machine, monkeypatch):
    return Driver(machine.sysfs, monkeypatch)


def break_nvml():
    nvml.library._probe = ["false", "now"]


@pytest.mark.parametrize("repair", ["reading", "notice", "another model"])
def test_a_failed_remap_stays_until_it_is_repaired(machine, driver, repair):
    driver.add(GPU, rows={"failed": 1})
    assert machine.faults() == REMAP_FAILED
    driver.unbind(GPU)
    assert machine.faults() == REMAP_FAILED
    driver.bind(GPU, "nvidia")
    for restart in (machine.restart_agent, machine.reboot):
        restart()
        driver.restart_agent()
        break_nvml()
        assert machine.faults() == REMAP_FAILED
    assert NOTICE in machine.survey().host.devices[0].remedy
    if repair == "reading":
        driver.update(GPU, rows={})
        driver.restart_agent()
    elif repair == "notice":
        machine.log(NOTICE)
    else:
        machine.sysfs.write(driver.folder(GPU), device="0x2330")
    assert machine.faults() == []
    machine.restart_agent()
    assert machine.faults() == []


@pytest.mark.parametrize("sickness", [{"lost": True}, {"rows": {"pending": 1}}])
@pytest.mark.parametrize("repair", ["reboot", "notice"])
def test_a_fault_outlives_nvml_but_not_its_remedy(machine, driver, sickness, repair):
    driver.add(GPU, **sickness)
    (fault,) = machine.faults()
    break_nvml()
    assert machine.faults() == [fault]
    machine.reboot() if repair == "reboot" else machine.log(NOTICE)
    assert machine.faults() == machine.faults() == []


def test_a_notice_does_not_clear_what_nvml_still_shows(machine, driver):
    driver.add(GPU, rows={"failed": 1})
    machine.log(NOTICE)
    assert machine.faults() == REMAP_FAILED


@pytest.mark.parametrize(
    ("answering", "problems", "is_marked"),
    [
        (True, {GPU: str(pynvml.NVMLError(pynvml.NVML_ERROR_UNKNOWN))}, True),
        (True, {GPU: str(pynvml.NVMLError(pynvml.NVML_ERROR_NOT_FOUND))}, True),
        (True, {}, True),
        (True, {GPU: str(pynvml.NVMLError(pynvml.NVML_ERROR_NO_PERMISSION))}, False),
        (False, {}, False),
    ],
)
def test_a_gpu_that_alone_stays_unreadable_is_marked(machine, driver, answering, problems, is_marked):
    driver.add(GPU)
    driver.add(OTHER)
    gpus = {OTHER: nvml.library.read(driver.root).gpus[OTHER]} if answering else {}
    nvml.library._ask = lambda: nvml.NvmlReading(gpus, problems)
    assert machine.faults() == []
    machine.now += 30
    expected = [f"{GPU} does not answer NVML, though other GPUs do"] if is_marked else []
    assert machine.faults() == expected
    machine.restart_agent()
    assert machine.faults() == expected
    driver.restart_agent()
    assert machine.faults() == []


@pytest.mark.parametrize("repair", ["notice", "reading", "skip"])
def test_a_suspended_card_keeps_its_link_fault_across_a_restart_and_a_reboot(machine, repair):
    card = machine.card(0x10, width=4, driver="vfio-pci")
    (fault,) = machine.faults()
    machine.sysfs.write(card / "power", runtime_status="suspended")
    for restart in (machine.restart_agent, machine.reboot):
        restart()
        assert machine.faults() == [fault]
    if repair == "skip":
        machine.config["health"] = {"skip": "pcie_width"}
    elif repair == "reading":
        machine.sysfs.write(card, current_link_width=16)
        machine.sysfs.write(card / "power", runtime_status="active")
    else:
        machine.log(NOTICE)
    assert machine.faults() == []


def test_a_reboot_clears_the_counters_of_a_suspended_amd_gpu(machine):
    card = machine.card(0x10)
    machine.sysfs.write(card / "ras", umc_err_count="ue: 1")
    assert len(machine.faults()) == 1
    machine.sysfs.write(card / "power", runtime_status="suspended")
    machine.reboot()
    assert machine.faults() == []

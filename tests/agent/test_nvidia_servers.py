"""An HGX H100 and a GB200 tray under the real agent and a real server, from discovery to release."""

from contextlib import closing
from copy import copy

import pytest

from slotwise import NoFit
from slotwise.agent import workers
from slotwise.agent.config import read_config
from slotwise.agent.loop import Agent
from slotwise.agent.order_sources import LedgerSource
from slotwise.client.agent_client import AgentClient
from slotwise.formats.fields import Field
from slotwise.hardware.actuator import Hands
from tests.support.memory import ask
from tests.support.nvidia_daemons import FabricManager, Persistenced, nvidia_host
from tests.support.nvidia_servers import (
    ALL_LINKS,
    CLUSTER_UUID,
    MODULE_IDS,
    NVSWITCHES,
    add_gb200_tray,
    add_hgx_h100,
)
from tests.support.processes import eventually

pytestmark = pytest.mark.slow


@pytest.fixture
def driver(tmp_path, monkeypatch):
    def build_hands(*arguments):
        """Each step's hands play the one kernel, with that step's notes and locks."""
        hands = copy(driver)
        Hands.__init__(hands, *arguments)
        return hands

    monkeypatch.setattr(workers, "Hands", build_hands)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    with nvidia_host(monkeypatch) as driver:
        yield driver


class RunningAgent:
    def __init__(self, driver, config, link):
        self._start = lambda: Agent(driver.root, lambda: config, LedgerSource(link))
        self._agent = None

    def run_until(self, holds, *, is_settled=True):
        self._agent = self._agent or self._start()
        eventually(lambda: self._agent.run_round() == is_settled and holds())

    def stop(self):
        journal, step_workers = self._agent._management
        eventually(lambda: all(job.is_finished for job in step_workers._jobs))
        journal.close()
        self._agent = None


@pytest.fixture
def agent(server, driver, tmp_path):
    rules = [{"match": {"kind": kind}} for kind in ("gpu", "nvswitch", "nic")]
    settings = {"name": "box", "manage": True, "cdi_folder": str(tmp_path / "cdi"), "devices": rules}
    with closing(AgentClient(server.url, server.token)) as link:
        agent = RunningAgent(driver, read_config(Field(settings, "config")), link)
        yield agent
        agent.stop()


@pytest.fixture
def run_until(agent):
    """Runs the agent's rounds until a condition holds."""
    return agent.run_until


def gpus_of_one_island(count, attach):
    return ask({"same": "nvlink_island"}, gpus={"class": "PGPU", "count": count}) | {"attach": attach}


def by_id(client):
    return {device.id: device for device in client.devices()}


def held_devices(client, name):
    replicas = client.get_claim(name).replicas
    return [assignment.device for replica in replicas for assignment in replica.assignments]


def sick_devices(client):
    return [device.id for device in client.devices() if "unhealthy" in device.states]


def test_an_hgx_h100(driver, client, run_until):
    gpus = add_hgx_h100(driver)
    run_until(lambda: len(by_id(client)) == 8 + 8)
    devices = by_id(client)
    assert [devices[address].numa for address in gpus] == [0] * 4 + [1] * 4
    assert "nvlink_domain" not in client.get_host("box").attributes
    with_adapter = ask({"same": "pcie_switch"}, gpu={"class": "PGPU"}, nic={"class": "PCI_DEVICE"})
    assert client.capacity(with_adapter).fits == 8

    client.claim("guest", gpus_of_one_island(1, "vm") | {"replicas": 4})
    run_until(lambda: client.get_claim("guest").state == "ready")
    held = held_devices(client, "guest")
    driver.restart_agent()  # NVML's last reading of the guest's GPUs is gone with this.
    linkless, lost, *_ = free = [address for address in gpus if address not in held]
    driver.update(linkless, links=[None, *ALL_LINKS[1:]])
    driver.update(lost, lost=True)
    run_until(lambda: sick_devices(client) == [linkless, lost])
    assert {by_id(client)[address].attributes["driver"] for address in free} == {"nvidia"}
    assert {(driver.folder(address) / "driver").readlink().name for address in held} == {"vfio-pci"}
    assert {by_id(client)[address].attributes["nvlink_island"] for address in gpus} == {gpus[0]}
    with pytest.raises(NoFit):
        client.claim("second", gpus_of_one_island(3, "container"))

    driver.update(linkless, links=ALL_LINKS)
    driver.update(lost, lost=False)
    run_until(lambda: not sick_devices(client))
    client.release("guest")
    run_until(lambda: client.capacity(gpus_of_one_island(8, "vm")).fits == 1)


def reboot(driver, agent, gpus):
    agent.stop()
    driver.fabric_manager.stop()
    driver.persistenced.stop_answering()
    driver.persistenced.process.end()
    driver.reboot_with(dict.fromkeys(gpus, "nvidia") | dict.fromkeys(NVSWITCHES, "nvidia-nvswitch"))
    driver.persistenced = Persistenced(driver)


def test_a_vm_has_a_whole_hgx_h100_across_a_reboot(driver, client, agent):
    gpus = add_hgx_h100(driver)
    driver.persistenced, driver.fabric_manager = Persistenced(driver), FabricManager(driver, mode=0)
    whole_board = gpus_of_one_island(8, "vm")
    agent.run_until(lambda: client.capacity(whole_board).fits == 1)
    with pytest.raises(NoFit, match="not 4"):
        client.claim("half", gpus_of_one_island(4, "vm"))
    client.claim("guest", whole_board)
    agent.run_until(lambda: client.get_claim("guest").state == "ready")
    attachment = client.attachment("guest")
    assert attachment.libvirt.count('managed="no"') == 8 + 4
    assert all(address in " ".join(attachment.qemu) for address in (*gpus, *NVSWITCHES))
    assert client.domain("guest").xml.count("<hostdev") == 8 + 4

    reboot(driver, agent, gpus)
    driver.fabric_manager.start()
    agent.run_until(lambda: not driver.gpus_on_driver() and client.attachment("guest").prepared)
    assert {driver.driver_of(address) for address in (*gpus, *NVSWITCHES)} == {"vfio-pci"}
    assert client.attachment("guest").libvirt == attachment.libvirt

    client.release("guest")
    agent.run_until(lambda: client.capacity(whole_board).fits == 1)
    assert {driver.driver_of(address) for address in NVSWITCHES} == {"nvidia-nvswitch"}
    assert driver.persistenced.held == driver.fabric_manager.served_gpus == gpus


def test_two_vms_share_an_hgx_h100_across_a_reboot(driver, client, agent):
    gpus = add_hgx_h100(driver)
    driver.persistenced, driver.fabric_manager = Persistenced(driver), FabricManager(driver, mode=1)
    whole_board = gpus_of_one_island(8, "vm")
    agent.run_until(lambda: client.capacity(whole_board).fits == 1)
    client.claim("pair", gpus_of_one_island(2, "vm"))
    agent.run_until(lambda: client.get_claim("pair").state == "ready")
    module_ids = sorted(MODULE_IDS[gpus.index(address)] for address in held_devices(client, "pair"))
    assert driver.fabric_manager.active == [module_ids]
    client.release("pair")
    agent.run_until(lambda: client.capacity(whole_board).fits == 1)
    client.claim("guests", gpus_of_one_island(4, "vm") | {"replicas": 2})
    agent.run_until(lambda: client.get_claim("guests").state == "ready")
    halves = [[1, 2, 3, 4], [5, 6, 7, 8]]
    assert (driver.fabric_manager.active, driver.gpus_on_driver()) == (halves, [])
    assert client.attachment("guests").libvirt.count("<hostdev") == 4

    reboot(driver, agent, gpus)
    agent.run_until(lambda: "cannot be reached" in str(client.get_claim("guests").pending), is_settled=False)
    assert client.get_claim("guests").state != "ready"
    driver.fabric_manager.start()
    agent.run_until(lambda: client.get_claim("guests").state == "ready")
    assert (driver.fabric_manager.active, driver.gpus_on_driver()) == (halves, [])

    agent.stop()
    client.release("guests")
    agent.run_until(lambda: client.capacity(whole_board).fits == 1)
    assert (driver.fabric_manager.active, driver.persistenced.held) == ([], gpus)


def test_a_gb200_tray(driver, client, run_until):
    gpus = add_gb200_tray(driver)
    run_until(lambda: list(by_id(client)) == gpus)
    attributes = client.get_host("box").attributes
    assert (attributes["nvlink_domain"], attributes["nvlink_clique"]) == (CLUSTER_UUID, f"{CLUSTER_UUID}.4")
    assert [device.numa for device in client.devices()] == [0, 0, 1, 1]
    gibibytes = client.capacity(ask(memory={"class": "MEMORY_MB", "count": 1024})).fits
    assert 0 < gibibytes <= 16  # The GPUs' own memory is not the host's to give.

    client.claim("train", gpus_of_one_island(4, "container"))
    run_until(lambda: client.get_claim("train").state == "ready")
    driver.update(gpus[2], ecc={"uncorrected volatile": 1}, rows={"pending": 1})
    run_until(lambda: sick_devices(client) == [gpus[2]])
    assert held_devices(client, "train") == gpus
    ((fault,),) = (device.faults for device in client.get_claim("train").sick_devices)
    assert "uncorrectable ECC" in fault.description and f"nvidia-smi -i {gpus[2]} -r" in fault.remedy

    driver.update(gpus[2], ecc={"uncorrected aggregate": 1}, rows={"uncorrectable": 1})
    run_until(lambda: not sick_devices(client))
    assert not client.get_claim("train").sick_devices
    client.release("train")
    run_until(lambda: client.capacity(gpus_of_one_island(4, "container")).fits == 1)

"""Hosts from hwloc's XML, against what lstopo itself shows of the same files."""

import json
import os
import re
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import pytest


def shown_together(path):
    """The addresses below each host bridge. On these machines, each has at most one switch."""
    command = ["lstopo-no-graphics", "--input", path, "--whole-io", "--no-collapse", "--of", "console"]
    text = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    return [set(re.findall(r"PCI (?:0000:)?(\w\w:\w\w\.\d)", part)) for part in text.split("HostBridge")[1:]]


@pytest.mark.parametrize(
    ("name", "efa", "gpus", "nics", "sets"), [("p4d", "efa0", 2, 1, 4), ("p5", "efa1", 1, 4, 8)]
)
def test_gpus_get_the_nics_of_their_own_switch(user, name, efa, gpus, nics, sets):
    path = Path(os.environ["CAPTURES"], f"hwloc-aws-{name}.xml")
    ask = (
        "plan",
        "--fleet",
        path,
        f"PGPU={gpus}",
        f"CUSTOM_NIC={nics},product_id={efa}",
        "--same",
        "pcie_switch",
    )
    replicas = json.loads(user.run(*ask, "-n", sets, "--json"))["replicas"]
    groups = shown_together(path)
    given = [
        {assignment["device"].removeprefix("0000:") for assignment in replica["assignments"]}
        for replica in replicas
    ]
    assert len({next(n for n, group in enumerate(groups) if cpus <= group) for cpus in given}) == sets
    user.run(*ask, "-n", sets + 1, expect=1)


def shown_gpus_and_efas(path):
    """For each host bridge with a GPU, the addresses that lstopo shows with a GPU's class or as an EFA."""
    command = ["lstopo-no-graphics", "--input", path, "--whole-io", "--no-collapse", "--verbose"]
    text = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    wanted = re.compile(r"busid=(\S+) .*(?:class=0302|Elastic Fabric Adapter)")
    return {frozenset(found) for part in text.split("HostBridge") if (found := wanted.findall(part))}


def passed_through_by_guest_switch(domain_xml):
    """The host addresses of a domain's devices, for each of its PCIe switches."""
    devices = ElementTree.fromstring(domain_xml).find("devices")
    upstream_by_port = {
        int(port.get("index")): port.find("address").get("bus")
        for port in devices.findall("controller[@model='pcie-switch-downstream-port']")
    }
    by_switch = {}
    for hostdev in devices.findall("hostdev"):
        source = {key: int(value, 16) for key, value in hostdev.find("source/address").items()}
        switch = upstream_by_port[int(hostdev.find("address").get("bus"), 16)]
        by_switch.setdefault(switch, set()).add(
            "{domain:04x}:{bus:02x}:{slot:02x}.{function}".format(**source)
        )
    return set(map(frozenset, by_switch.values()))


@pytest.mark.parametrize(("name", "efa", "gpus", "nics"), [("p4d", "efa0", 2, 1), ("p5", "efa1", 1, 4)])
def test_a_ratio_gives_each_gpu_the_nics_that_lstopo_shows_beside_it(user, name, efa, gpus, nics):
    path = Path(os.environ["CAPTURES"], f"hwloc-aws-{name}.xml")
    shown, rule = shown_gpus_and_efas(path), f"pcie_switch:pgpu={gpus},custom_nic={nics}"
    assert [len(group) for group in shown] == [gpus + nics] * (8 // gpus)

    def switches_of_vm(claim, gpu_count):
        needs = f"PGPU={gpu_count}", f"CUSTOM_NIC={gpu_count * nics // gpus},product_id={efa}"
        user.run("claim", claim, *needs, "VCPU=8", "MEMORY_MB=8192", "--paired", rule)
        return passed_through_by_guest_switch(user.run("attach", claim, "--format", "domain"))

    with user.serving():
        user.run("load", path)
        # One claim of all the GPUs would get all the EFAs under any rule, so two claims tell more.
        assert switches_of_vm("small", 2) | switches_of_vm("large", 6) == shown


@pytest.mark.parametrize(("name", "gpus"), [("aws-p4d", 8), ("aws-p5", 8), ("dgx2", 16)])
def test_each_gpu_is_found_on_its_numa_node(user, name, gpus):
    ask = (
        "plan",
        "--fleet",
        Path(os.environ["CAPTURES"], f"hwloc-{name}.xml"),
        f"PGPU={gpus // 2}",
        "VCPU",
        "--same",
        "numa",
    )
    user.run(*ask, "-n", 2)
    user.run(*ask, "-n", 3, expect=1)


def test_a_dgx2_is_one_nvlink_island_with_its_switches(user):
    path = Path(os.environ["CAPTURES"], "hwloc-dgx2.xml")
    user.run("plan", "--fleet", path, "PGPU=16", "--same", "nvlink_island")
    user.run("plan", "--fleet", path, "CUSTOM_NVSWITCH=11")  # The file has no ids for the twelfth.

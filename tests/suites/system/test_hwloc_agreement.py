"""Discovery on each capture of sysfs, against the import of what lstopo writes for the same tree."""

import os
import subprocess
from pathlib import Path

import pytest

from slotwise.agent.config import read_config
from slotwise.agent.hwloc_hosts import read_hwloc_host
from slotwise.agent.survey import survey_machine
from slotwise.formats.fields import Field

EVERY_CARD = {"devices": [{"match": {"kind": ["gpu", "fpga", "nic", "nvme", "nvswitch"]}, "offer": "whole"}]}
NOT_IN_HWLOC = {"driver", "iommu_group", "companion_iommu_groups", "serial", "bar_sizes", "vf_bar_sizes"}
POSITION = ("pcie_path", "pcie_root", "pcie_switch")
NO_BRIDGES = dict.fromkeys(POSITION, "hwloc finds bridges in config space, which the capture lacks for them")

# These captures have no CPU topology, without which lstopo reads nothing.
UNREADABLE = ("fpga-d5005", "fpga-n6000", "fpga-pac-a10-legacy", "nvidia-vf-fragments", "nvme-power")
# Each difference is a node or a device that only one side has, or an attribute whose values differ.
DIFFERENCES = {
    "accel-nvidia": NO_BRIDGES,
    "dl360-no-iommu": {},
    "dl360-nvidia-a2-vgpu": {},
    "i7-1270p": NO_BRIDGES,
    "ia64-17-nodes": {},
    "nec-8ve-switches": dict.fromkeys(
        ("pcie_path", "pcie_switch"),
        "the capture lacks the NIC's downstream port, but for its name in a path",
    ),
    "offline-cpu0-node0": {"node 0": "the node is offline, and its CPUs look like a node without memory"},
    "opteron-sparse-nodes": {},
    "pci-domain-5digit": {},
    "power9-gpu-numa": dict.fromkeys(
        (*POSITION, "numa", "vendor_id", "product_id"),
        "the capture's GPUs have no ids, path or numa_node, and hwloc fills them in",
    ),
    "procfs-sriov-nic": NO_BRIDGES
    | dict.fromkeys(("node 0", "node 1", "node 2", "numa"), "the nodes have no CPUs, so hwloc makes one up")
    | {"interface": "hwloc finds interfaces in /sys/class/net, which the capture lacks"},
    "qemu-guest": dict.fromkeys(
        ("0000:41:10.0", "0000:41:10.2", "0000:41:10.4", "0000:42:00.1", "0000:42:00.2"),
        "hwloc does not mark VFs, so each is a device of its own",
    ),
    "ryzen-1600": NO_BRIDGES,
    "xeon-4n-pci-locality": {
        "numa": "one adapter has a numa_node, but local_cpus, which hwloc reads, has all"
    },
    "xeon-l5640": NO_BRIDGES | {"numa": "hwloc reads local_cpus, which the capture lacks"},
    "xeon-snc-pmem": {},
}


def run_lstopo(root):
    command = ["lstopo-no-graphics", "--input", root, "--input-format", "fsroot", "--whole-io", "--of", "xml"]
    variables = os.environ | {"HWLOC_KEEP_NVIDIA_GPU_NUMA_NODES": "1"}
    return subprocess.run([*command, "--disallowed"], capture_output=True, text=True, env=variables)


def describe(host):
    nodes = {f"node {node.id}": node.resources | node.attributes for node in host.numa}
    return nodes | {device.id: device.attributes | {"numa": device.numa} for device in host.devices}


def test_every_capture_is_listed():
    archives = Path(os.environ["CAPTURES"]).glob("*.tar.xz")
    assert {archive.name.removesuffix(".tar.xz") for archive in archives} == {*DIFFERENCES, *UNREADABLE}


@pytest.mark.parametrize("name", UNREADABLE)
def test_lstopo_cannot_read_a_fragment(capture, name):
    assert "failed to find sysfs cpu topology" in run_lstopo(capture(name)).stderr


@pytest.mark.parametrize("name", DIFFERENCES)
def test_discovery_and_the_import_differ_only_as_listed(capture, name):
    root = capture(name)
    discovered = describe(survey_machine(root, read_config(Field(EVERY_CARD, "config"))).host)
    imported = describe(read_hwloc_host(run_lstopo(root).stdout, name, name).host)
    differences = discovered.keys() ^ imported.keys()
    for part in discovered.keys() & imported.keys():
        differences |= {key for key, _ in discovered[part].items() ^ imported[part].items()}
    assert differences - NOT_IN_HWLOC == set(DIFFERENCES[name])

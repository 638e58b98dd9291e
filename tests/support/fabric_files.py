"""Fabrics to import, and fleets whose claims are written as files for MPI and Slurm."""

from collections import defaultdict

from slotwise.formats.fabric_files.layouts import read_layout
from slotwise.model.fabric_imports import FabricFile
from tests.support.memory import device, host


def layout_of(text, *levels):
    return read_layout(FabricFile(text, levels, "f"))


def groups_of(domains_by_host, depth):
    """Return the sets of hosts that share their first `depth` domains."""
    groups = defaultdict(set)
    for name, domains in domains_by_host.items():
        groups[domains[:depth]].add(name)
    return {frozenset(group) for group in groups.values()}


def rail_cables(pods, units, hosts, rails, spines=2, cores=2):
    """Return the cables of a rail-optimised fat tree, as pairs of descriptions, with a switch first.

    Each pod has `units`, and each unit has `hosts` and a leaf for each rail. A rail has its own `spines` in
    each pod, and every spine is cabled to every core.
    """
    cables = []
    for pod in range(pods):
        for rail in range(rails):
            spine_names = [f"MF0;spine-{pod}-{rail}-{spine}:MQM9700/U1" for spine in range(spines)]
            cables += ((f"core-{core}", spine) for core in range(cores) for spine in spine_names)
            for unit in range(units):
                leaf = f"MF0;leaf-{pod}-{unit}-{rail}:MQM9700/U1"
                cables += ((spine, leaf) for spine in spine_names)
                cables += ((leaf, f"gpu-{pod}-{unit}-{number} mlx5_{rail}") for number in range(hosts))
    return cables


def peers_by_node(cables):
    """Return each node's peers with their port numbers, in the order of its own ports."""
    peers = defaultdict(list)
    for near, far in cables:
        near_port, far_port = len(peers[near]) + 1, len(peers[far]) + 1
        peers[near].append((far, far_port))
        peers[far].append((near, near_port))
    return peers


def as_ibnetdiscover(cables):
    """Write cables as ibnetdiscover does. tests/suites/system reads the same fabrics from the real one.

    What follows a `|` tells nodes of one description apart, and is not printed.
    """
    peers, switches = peers_by_node(cables), {near for near, _ in cables}
    ids = {node: f'"{"S" if node in switches else "H"}-{number:016x}"' for number, node in enumerate(peers)}
    lines = ["#", "# Topology file: generated on Tue Jan  1 00:00:00 2030", "#"]
    for node in sorted(peers, key=lambda node: node not in switches):
        kind = "Switch" if node in switches else "Ca"
        lines += ["", "vendid=0x2c9", f'{kind}\t64 {ids[node]}\t\t# "{node.partition("|")[0]}"']
        for port, (peer, peer_port) in enumerate(peers[node], 1):
            guid = "" if peer in switches else "(1) "
            lines.append(
                f'[{port}]\t{ids[peer]}[{peer_port}]{guid}\t\t# "{peer.partition("|")[0]}" lid 1 4xNDR'
            )
    return "\n".join(lines) + "\n"


def nvidia_gpu(number, product="H100 80GB"):
    """A card on NVIDIA's driver, with the device files that an agent reports."""
    nodes = [f"/dev/nvidia{number}", f"/dev/dri/renderD{128 + number}", "/dev/nvidiactl", "/dev/nvidia-uvm"]
    handle = {
        "kind": "pci",
        "address": f"0000:{number + 1:02x}:00.0",
        "prepared": True,
        "device_nodes": nodes,
    }
    return device(
        f"gpu{number}", {"class": "PGPU", "handles": {"0": handle}}, vendor_id="10de", product=product
    )


def mig_gpu(number):
    """A card with two MIG slices."""
    caps = "/dev/nvidia-caps/nvidia-cap"
    handles = {
        str(slot): {
            "kind": "mig",
            "prepared": True,
            "device_nodes": [
                f"/dev/nvidia{number}",
                f"{caps}{slot + 10}",
                f"{caps}{slot + 20}",
                "/dev/nvidiactl",
            ],
        }
        for slot in (0, 1)
    }
    offer = {"class": "VGPU", "type": "1g.10gb", "starts": [0, 1], "handles": handles}
    return device(f"mig{number}", offer, vendor_id="10de")


def gpu_host(name, count=2, *more_devices, **attributes):
    return host(name, *map(nvidia_gpu, range(count)), *more_devices, cpus=8, attributes=attributes)

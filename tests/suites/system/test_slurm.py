"""Debian's Slurm reads the files that we export, and the files that we import, as we do."""

import re
from collections import Counter

import pytest

from tests.suites.system.isolation import run_isolated
from tests.support.fabric_files import gpu_host, groups_of, layout_of, mig_gpu
from tests.support.memory import GPU, ask

SLURM_CONF = """
ClusterName=tenant
SlurmctldHost=localhost(127.0.0.1)
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
AuthType=auth/none
CredType=cred/none
SlurmUser=root
MailProg=/bin/true
ProctrackType=proctrack/pgid
StateSaveLocation={folder}
SlurmdSpoolDir={folder}
SlurmctldPidFile={folder}/pid
SelectType=select/cons_tres
TopologyPlugin=topology/tree
Include nodes.conf
PartitionName=main Nodes=ALL Default=YES
"""
# Slurm resolves every node's name, and only on a machine that has an address other than 127.0.0.1.
SET_UP = r"""
export SLURM_CONF=$PWD/slurm.conf
ip address add 127.0.0.2/8 dev lo
{ echo 127.0.0.1 localhost $HOSTNAME; sed -En 's/^NodeName=(\S+).*/127.0.0.2 \1/p' nodes.conf; } >hosts
mount --bind hosts /etc/hosts
"""
SHOW_TOPOLOGY = """
slurmctld -D >slurmctld.log 2>&1 &
until ss -Hltn | grep -q 127.0.0.1:6817; do
  kill -0 $! || { cat slurmctld.log; exit 1; }
  sleep 0.05
done
scontrol show topology | sed 's/ Switches=.*//' | while read -r switch level _ nodes; do
  echo "${switch#*=} ${level#*=}" $(scontrol show hostnames "${nodes#*=}")
done
"""
# slurmd checks that each file exists, so it gets a /dev of its own.
SHOW_GRES = """
mount -t tmpfs none /dev
mknod /dev/null c 1 3
mkdir /dev/nvidia-caps
for file in /dev/nvidia{0..7} /dev/nvidia-caps/nvidia-cap{10,11,20,21}; do mknod $file c 1 3; done
slurmd -G -N $node 2>&1
"""
LONG = "row " + "x" * 80
# Leaves' names repeat, one is a spine's, one is the root's, and some are none that Slurm could take.
PATHS = {
    "a01": ("s1", "l1"),
    "a02": ("s1", "l1"),
    "a3.example.com": ("s1", "s2"),
    "b1": ("s2", "l1"),
    "b2": ("s2", "root"),
    "c1": ("Hall #2, [east]", f"{LONG} 1"),
    "c2": ("Hall #2, [east]", f"{LONG}/1"),
    "c3": ("Hall #2, [east]", "9" * 30),
    "c4": ("Hall #2, [east]", "機架"),
    "d1": ("s2", None),
    "d2": ("s2", None),
    "e" * 100: (None, None),
}
TREES = {
    "hostlists": r"""
        switchname = "s0" nodes=n[08-11,13],r[1-2]c[001-002] LinkSpeed=900  # A comment
        SwitchName=s1 Nodes=n[1-3],\
n[98-100]
        SwitchName=s02 Nodes="login, m7"
        SWITCHNAME=s03 NODES=x[9-10]y[0,2]
        SwitchName=a Switches=s[0-1]
        SwitchName=b Switches=s[02-03]
        SwitchName=top Switches=a,b
    """,
    "rails and several parents": """
        SwitchName=l0 Nodes=n[1-4]
        SwitchName=l1 Nodes=n[1-4]
        SwitchName=l2 Nodes=n[5-8]
        SwitchName=l3 Nodes=n[5-8]
        SwitchName=l4 Nodes=n[9-12]
        SwitchName=l5 Nodes=n[13-16]
        SwitchName=s0 Switches=l[0,2]
        SwitchName=s1 Switches=l[1,3]
        SwitchName=s2 Switches=l[4-5]
        SwitchName=s3 Switches=l[4-5]
        SwitchName=c0 Switches=s[0-3]
        SwitchName=c1 Switches=s[0-3]
    """,
}


def switches_by_level(folder):
    """Return the nodes of each switch that slurmctld shows, by its level."""
    (folder / "slurm.conf").write_text(SLURM_CONF.format(folder=folder))
    levels = {}
    for line in run_isolated(SET_UP + SHOW_TOPOLOGY, folder).splitlines():
        _, level, *nodes = line.split()
        levels.setdefault(int(level), []).append(frozenset(nodes))
    assert not re.search("lack access|Invalid|no switch can reach", (folder / "slurmctld.log").read_text())
    return levels


def export(client, folder, **options):
    (folder / "slurm.conf").write_text(SLURM_CONF.format(folder=folder))
    for name in ("topology.conf", "gres.conf", "nodes.conf"):
        file = client.launch_file("job", name, **options)
        assert file.complete, file.notes
        (folder / name).write_text(file.text)


def gres_on(node, folder):
    """Return the type and the files of each GPU that slurmd finds."""
    printed = run_isolated(f"node={node}{SET_UP}{SHOW_GRES}", folder)
    assert not re.search("(error|fatal|Ignoring).*(gres|gpu)", printed, re.IGNORECASE), printed
    return sorted(re.findall(r"Gres Name=gpu Type=(\S+) Count=1 .*File=(\S+)", printed))


def test_slurmctld_shows_the_domains_of_a_claim(client, tmp_path):
    for name, (spine, leaf) in PATHS.items():
        client.report(gpu_host(name))
        client.label_host(name, attributes={"spine": spine, "leaf": leaf})
    client.set_levels(["spine", "leaf"])
    claim = client.claim("job", ask(g=GPU) | {"replicas": 2 * len(PATHS), "attach": "container"})
    export(client, tmp_path)
    levels = switches_by_level(tmp_path)
    paths = {name: tuple(value or name for value in path) for name, path in PATHS.items()}
    assert {level: Counter(switches) for level, switches in levels.items()} == {
        2 - depth: Counter(groups_of(paths, depth)) for depth in (0, 1, 2)
    }
    assert claim.span == {"spine": len(levels[1]), "leaf": len(levels[0])}


def test_slurmd_finds_just_the_claims_gpus(client, tmp_path):
    client.report(gpu_host("h1", 3, mig_gpu(3)))
    client.claim("other", ask(g=GPU | {"where": {"device": "gpu1"}}))
    claim = client.claim("job", ask(g=GPU | {"count": 2}, m={"class": "VGPU"}) | {"attach": "container"})
    [slot] = (unit.slot for unit in claim.replicas[0].assignments if unit.need == "m")
    export(client, tmp_path)
    assert gres_on("h1", tmp_path) == [
        ("1g.10gb", f"/dev/nvidia3,/dev/nvidia-caps/nvidia-cap1{slot},/dev/nvidia-caps/nvidia-cap2{slot}"),
        ("h100_80gb", "/dev/nvidia0"),
        ("h100_80gb", "/dev/nvidia2"),
    ]
    assert switches_by_level(tmp_path) == {0: [{"h1"}]}


def test_each_vm_is_a_node_with_its_own_numbering(client, tmp_path):
    client.report(gpu_host("h1", 4, rack="r1"))
    client.set_levels(["rack"])
    client.claim("job", ask(g=GPU | {"count": 2}) | {"replicas": 2})
    export(client, tmp_path, vms=True)
    assert gres_on("job-1", tmp_path) == [("h100_80gb", "/dev/nvidia0"), ("h100_80gb", "/dev/nvidia1")]
    assert switches_by_level(tmp_path) == {level: [{"job-0", "job-1"}] for level in (0, 1)}


@pytest.mark.parametrize("text", TREES.values(), ids=TREES)
def test_an_imported_tree_has_the_domains_that_slurmctld_shows(text, tmp_path):
    layout = layout_of(text)
    (tmp_path / "topology.conf").write_text(text)
    (tmp_path / "nodes.conf").write_text("".join(f"NodeName={name}\n" for name in layout.domains_by_host))
    levels = switches_by_level(tmp_path)
    assert layout.levels == ("spine", "leaf")
    assert {level: set(switches) for level, switches in levels.items()} == {
        2 - depth: groups_of(layout.domains_by_host, depth) for depth in (0, 1, 2)
    }

"""The text of a claim's files. tests/suites/system gives them to the real Slurm and MPI."""

import re

import pytest

from slotwise import NotFound, Refused
from slotwise.attach.launch.files import write_launch_file
from slotwise.attach.launch.nodes import JobNode
from tests.support.fabric_files import gpu_host, nvidia_gpu
from tests.support.memory import GPU, ask, device, gpus, host

CPUS = {"class": "VCPU", "count": 3}


def node(name, *domain, ranks=(0,)):
    return JobNode(name, False, domain, list(ranks), [], 0)


def test_a_hostfile_counts_the_gpus_of_ranked_replicas(client):
    client.report(gpu_host("big", 6))
    claim = client.claim("job", ask(g=GPU | {"count": 2}, c=CPUS) | {"replicas": 3, "spares": 1})
    assert len(claim.replicas) == 3
    assert client.launch_file("job").text == "big slots=4\n"
    assert client.launch_file("job", "machinefile", vms=True).text == "job-0:2\njob-1:2\n"
    assert client.launch_file("job", "nodes.conf").text == (
        "GresTypes=gpu\nNodeName=big CPUs=6 Gres=gpu:h100_80gb:4\n"
    )


def test_without_gpus_slots_are_cpus_or_else_replicas(client):
    client.report(host("h", *(device(name, {"class": "FPGA"}) for name in "ab"), cpus=8))
    client.claim("cpus", ask(c=CPUS))
    client.claim("fpgas", ask(f={"class": "FPGA"}) | {"replicas": 2})
    assert [client.launch_file(name).text for name in ("cpus", "fpgas")] == ["h slots=3\n", "h slots=2\n"]
    assert client.launch_file("cpus", "gres.conf").text == ""


def test_a_host_whose_ranks_are_apart_is_listed_once():
    file = write_launch_file([node("b", ranks=(0, 2)), node("a", ranks=(1,))], "hostfile")
    assert file.text == "b slots=2\na slots=1\n"
    assert "ranks on b are not consecutive" in file.notes[0]


def test_switches_keep_their_names_unless_those_repeat():
    nodes = [node("a", "s1", "l1"), node("b", "s1", "l2"), node("c", "root", "l1")]
    assert write_launch_file(nodes, "topology.conf").text.splitlines() == [
        "SwitchName=s1-l1 Nodes=a",
        "SwitchName=l2 Nodes=b",
        "SwitchName=root-l1 Nodes=c",
        "SwitchName=s1 Switches=s1-l1,l2",
        "SwitchName=root_2 Switches=root-l1",
        "SwitchName=root Switches=s1,root_2",
    ]


@pytest.mark.parametrize("name", ["DEFAULT", "all", "a b", "a\nSwitchName=b", "n[1-9]"])
def test_a_name_that_slurm_would_misread_is_refused(name):
    with pytest.raises(Refused, match="cannot name a node"):
        write_launch_file([node(name)], "nodes.conf")


def test_a_file_that_is_not_known_is_never_guessed(client):
    client.report(host("h", *gpus(2)))
    client.claim("job", ask(g=GPU))
    for vms, name in ((False, "h"), (True, "job-0")):
        file = client.launch_file("job", "gres.conf", vms=vms)
        assert (file.text, file.complete) == (f"NodeName={name} Name=gpu Count=1\n", False)


def test_a_missing_gpus_file_is_not_named(client):
    client.report(gpu_host("h", 2))
    client.claim("job", ask(g=GPU | {"count": 2}) | {"attach": "container"})
    assert client.launch_file("job", "gres.conf").text.count("File=/dev/nvidia") == 2
    client.report(gpu_host("h", 1))
    assert "/dev" not in client.launch_file("job", "gres.conf").text
    hostfile = client.launch_file("job")
    assert not hostfile.complete and "missing from h" in hostfile.notes[0]
    with pytest.raises(Refused, match="is for containers"):
        client.launch_file("job", vms=True)


def test_device_files_are_in_rising_order(client):
    cards = [nvidia_gpu(number) | {"id": name} for name, number in zip("abc", (10, 9, 2), strict=True)]
    client.report(host("h", *cards))
    client.claim("job", ask(g=GPU) | {"replicas": 3})
    assert re.findall(r"/dev/\S+", client.launch_file("job", "gres.conf").text) == [
        f"/dev/nvidia{number}" for number in (2, 9, 10)
    ]


def test_amds_gpus_have_their_render_nodes_and_no_shared_file(client):
    card = nvidia_gpu(0, product="4090")
    card["offers"][0]["handles"]["0"]["device_nodes"] = ["/dev/dri/card1", "/dev/dri/renderD129", "/dev/kfd"]
    client.report(host("h", card))
    client.claim("job", ask(g=GPU))
    assert client.launch_file("job", "gres.conf").text == (
        "NodeName=h Name=gpu Type=gpu_4090 File=/dev/dri/renderD129 Flags=amd_gpu_env\n"
    )


def test_a_waiting_claim_has_no_file(client):
    client.report(gpu_host("h", 1))
    client.claim("first", ask(g=GPU))
    client.claim("job", ask(g=GPU) | {"queue": True})
    with pytest.raises(NotFound, match="holds nothing"):
        client.launch_file("job")

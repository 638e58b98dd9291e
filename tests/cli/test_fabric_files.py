import json
from pathlib import Path

from tests.support.fabric_files import gpu_host


def test_an_import_waits_for_apply_and_cuts_long_lists_short(slotwise, client):
    for number in range(22):
        client.report({"name": f"n{number:02}"})
    Path("topology.conf").write_text("SwitchName=l1 Nodes=n[00-49]", encoding="utf-16")
    printed = slotwise("fabric import topology.conf")
    assert "and 2 more, which --full lists" in printed and "n41 and 8 more" in printed
    assert "more" not in slotwise("fabric import topology.conf --full")
    assert client.fabric().levels == ()
    assert (
        len(json.loads(slotwise("fabric import topology.conf --level rack --apply --json"))["changes"]) == 22
    )
    assert client.get_host("n21").labels.attributes == {"rack": "l1"}
    assert "nothing to change" in slotwise("fabric import topology.conf --level rack")


def test_a_fleet_file_carries_levels(slotwise, client):
    hosts = [gpu_host(name, 1, rack=name) for name in "ab"]
    Path("fleet.json").write_text(json.dumps({"levels": ["rack"], "hosts": hosts}))
    Path("bare.json").write_text(json.dumps({"hosts": hosts}))
    Path("job.yaml").write_text("{replicas: 2, needs: {g: {class: PGPU}}}")
    for option in ("--fleet", "--add"):
        assert json.loads(slotwise(f"plan {option} fleet.json job.yaml --json"))["span"] == {"rack": 2}
    assert "levels are: rack" in slotwise("load fleet.json")
    slotwise("load bare.json")
    assert client.fabric().levels == ("rack",)


def test_a_launch_file_covers_the_whole_claim(slotwise, client):
    client.report(gpu_host("h"))
    slotwise("claim job PGPU --replicas 2")
    assert slotwise("attach job --format hostfile") == "h slots=2\n"
    assert "covers the whole claim" in slotwise("attach job --format hostfile --replica 0", expect=2)
    assert "Add a --format" in slotwise("attach job --vms", expect=2)

"""The plugin of a real, managing agent, on the real scheduler's claims. The kubelet's part is played."""

import json
import shutil

import pytest

from slotwise import Client, Refused
from tests.support.agents import WIDGET, Widgets
from tests.support.kubernetes import probe, request
from tests.support.kubevirt import METADATA_FOLDER, read_mounted_files
from tests.support.processes import eventually


def widget(name):
    return request(name, "device", f"device == '{name}'")


@pytest.fixture
def box(node):
    declared = Widgets(node.user, None, name=node.name)
    declared.config = json.loads((node.user.home / "agent.yaml").read_text())
    node.configure(**declared.config)
    return declared


def environment(box, answer):
    assert not answer.error
    specs = (json.loads(path.read_text()) for path in box.cdi.glob("*.json"))
    known = {
        f"{spec['kind']}={cdi_device['name']}": cdi_device for spec in specs for cdi_device in spec["devices"]
    }
    return [
        line
        for prepared in answer.devices
        for name in prepared.cdi_device_ids
        for line in known[name]["containerEdits"]["env"]
    ]


def test_a_claim_is_prepared_once_through_restarts_and_then_cleaned(node, box):
    with node.agent():
        node.offers("w0", "w1")
        claim = node.place(widget("w0"), widget("w1"))
        first = node.kubelet.prepare(claim)
        assert environment(box, first) == ["SLOTWISE_W0_LOCATIONS=port0", "SLOTWISE_W1_LOCATIONS=port1"]
        assert [list(prepared.request_names) for prepared in first.devices] == [["w0"], ["w1"]]
        for socket in node.kubelet.folder.glob("plugins*/**/*.sock"):
            socket.unlink()
        assert node.kubelet.prepare(claim) == first
    shutil.rmtree(box.cdi)
    with node.agent():
        assert len(environment(box, node.kubelet.prepare(claim))) == 2
        assert [node.kubelet.unprepare(claim).error for _ in range(2)] == ["", ""]
        eventually(lambda: not list(box.cdi.glob("*.json")) and len(box.steps) == 4)
        node.offers("w0", "w1")
    assert sorted(box.steps) == ["clean w0", "clean w1", "prepare w0", "prepare w1"]


def test_a_stale_slice_shares_nothing(node, box):
    with node.agent():
        node.offers("w0", "w1")
        first, late = node.place(widget("w0")), node.place(widget("w1"))
        assert not node.kubelet.prepare(first).error
        node.end(first)  # by force: its container may still run
        assert "is held already" in node.kubelet.prepare(node.place(widget("w0"))).error

        node.configure(**box.config, kubernetes=[{"id": "w0"}])
        node.offers("w0")
        assert "does not belong to Kubernetes" in node.kubelet.prepare(late).error
        other = late | {"metadata": late["metadata"] | {"uid": "another"}}
        assert "has been replaced" in node.kubelet.prepare(other).error
    assert box.steps == ["prepare w0"]


def test_an_unclean_device_is_withdrawn_until_it_is_restored(node, box):
    with node.agent():
        node.offers("w0", "w1")
        jam, slow = box.flag("fail-clean-w0"), box.flag("hold-clean-w1")
        claim = node.place(widget("w0"), widget("w1"))
        assert not node.kubelet.prepare(claim).error
        eventually(lambda: not node.kubelet.unprepare(claim, seconds=5).error)
        assert node.cluster.units(node.name) == {}
        slow.unlink()
        node.offers("w1")
        jam.unlink()
        node.user.run("kubernetes", "restore", "w1", expect=3)
        node.user.run("kubernetes", "restore", "w0")
        node.offers("w0", "w1")

        box.flag("fail-prepare-w0")
        assert "w0 cannot be prepared: sh exited with 3: jammed" in node.kubelet.prepare(claim).error
        assert not node.kubelet.unprepare(claim).error
        node.offers("w1")


def test_a_claim_that_is_allocated_again_gets_its_new_device(node, box):
    with node.agent():
        node.offers("w0", "w1")
        claim, other = node.place(widget("w0")), node.place(widget("w1"))
        assert not node.kubelet.prepare(claim).error
        name, allocation = claim["metadata"]["name"], other["status"]["allocation"]
        allocation["devices"]["results"][0]["request"] = "w0"
        node.end(claim)  # and the kubelet has lost its state
        node.end(other)
        node.cluster.set_status("claims", name, allocation=allocation)
        assert environment(box, node.kubelet.prepare(claim)) == ["SLOTWISE_W0_LOCATIONS=port1"]
        eventually(lambda: "clean w0" in box.steps)


def test_a_renamed_device_waits_for_its_tenant_and_a_bad_config_shows(node, box):
    with node.agent() as agent:
        node.offers("w0", "w1")
        claim = node.place(widget("w0"))
        assert not node.kubelet.prepare(claim).error
        box.config["declared"][0]["id"] = "left"
        node.configure(**box.config)
        node.offers("w1")
        eventually(lambda: not node.kubelet.unprepare(claim, seconds=3).error)
        node.user.run("kubernetes", "restore", "w0", "--skip-cleaning")
        node.offers("left", "w1")
        node.configure(**box.config, devises=[])
        eventually(lambda: "Did you mean 'devices'" in probe(agent, "/readyz").text)


def test_a_ledger_and_a_driver_that_do_not_know_each_other_share_nothing(node, box):
    user = node.user
    (user.home / "plain.yaml").write_text(json.dumps(box.config | {"manage": False}))
    with user.serving():
        user.run("agent", "--config", "plain.yaml", "--once")
        with node.agent() as agent:
            eventually(lambda: "has been reported to a ledger" in probe(agent, "/readyz").text)
            assert not node.cluster.slices(node.name)
            (user.state / "agent/has-ledger").unlink()
            node.offers("w0", "w1")
            user.run("agent", "--config", "plain.yaml", "--once", expect=1)


def test_the_ledger_shows_what_kubernetes_holds_and_gets_it_back_clean(node, box):
    user = node.user
    user.environment["SLOTWISE_AGENTS_TOKEN"] = "for-agents"
    node.kubelet.allocatable = {"cpu_ids": [0]}
    with user.serving() as server, Client(user.url, token=user.token) as box.client, node.kubelet.serving():
        user.environment["SLOTWISE_TOKEN"] = "for-agents"
        with node.agent("--url", user.url, topology=True):
            del user.environment["SLOTWISE_TOKEN"]
            node.offers("w0", "w1")
            claim, other = node.place(widget("w0")), node.place(widget("w1"))
            assert not node.kubelet.prepare(claim).error
            label = f"default/{claim['metadata']['name']}"
            eventually(lambda: label in user.run("devices"))
            eventually(lambda: "IN KUBERNETES" in user.run("hosts", "show", node.name))
            assert box.client.adopt(node.name) == []

            node.configure(**box.config, kubernetes=False)
            box.become("kubernetes", "free")
            box.client.claim("job", WIDGET)
            assert box.client.wait("job").replicas[0].assignments[0].device == "w1"
            assert "does not belong to Kubernetes" in node.kubelet.prepare(other).error
            with pytest.raises(Refused, match="w0 belongs to Kubernetes"):
                box.client.claim("another", WIDGET)
            assert not node.kubelet.unprepare(claim).error
            box.become("free", "held")
            assert box.steps == ["prepare w0", "prepare w1", "clean w0"]

            node.configure(**box.config)
            node.offers("w0")
        server.kill()
        user.environment["SLOTWISE_TOKEN"] = "for-agents"
        with node.agent("--url", user.url):  # what was agreed stands without the server
            assert not node.kubelet.prepare(claim).error
            node.offers("w0")


def test_a_device_class_of_the_chart_chooses_the_variants_of_the_cdi_device(node, box):
    node.cluster.install({"deviceClasses": {"inside": {"cdi": ["net", "only"]}}}, "--reuse-values")
    with node.agent():
        node.offers("w0", "w1")
        answer = node.kubelet.prepare(node.place(request("it", "inside", "device == 'w0'")))
        (prepared,) = answer.devices
        assert [name.rpartition("-")[2] for name in prepared.cdi_device_ids] == ["it.net", "it.only"]
        assert set(environment(box, answer)) == {"SLOTWISE_IT_LOCATIONS=port0"}


def test_a_vms_claim_has_its_metadata_until_it_is_unprepared(node, box):
    node.cluster.install({"deviceClasses": {"vfio": {"attach": "vm"}}}, "--reuse-values")
    with node.agent():
        node.offers("w0", "w1")
        claim = node.place(request("it", "vfio", "device == 'w0'"))
        (prepared,) = node.kubelet.prepare(claim).devices
        assert list(read_mounted_files(box.cdi, prepared.cdi_device_ids)) == [
            f"{METADATA_FOLDER}/resourceclaims/{claim['metadata']['name']}/it/slotwise.local-metadata.json"
        ]
        assert not node.kubelet.unprepare(claim).error
        assert not list(node.user.home.rglob("slotwise-metadata-*"))

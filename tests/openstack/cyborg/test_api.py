"""The accelerator API of a real server."""

from contextlib import ExitStack, suppress

import pytest

from slotwise import BadInput, Unavailable
from slotwise.openstack.auth.placement_conf import read_settings
from slotwise.openstack.cyborg.api.routes import RULES
from tests.support.accelerators import ARQS, Cyborg, binding, config_for, fault, nova
from tests.support.memory import GPU, VF, device, host
from tests.support.placement import ident

CARD, NIC = "0000:3b:00.0", "0000:af:00.0"
ONE_GPU = {"resources:PGPU": "1"}
HOST = host(
    "h",
    device(CARD, GPU, {"class": "VGPU", "type": "4Q", "count": 2}, traits=["CUSTOM_L4"], vendor_id="10de"),
    device(
        NIC,
        VF | {"count": 1, "handles": {"0": {"kind": "pci", "address": "0000:af:01.2"}}},
        physical_network="fabric",
    ),
)


def at(version):
    return {"OpenStack-API-Version": f"accelerator {version}"}


@pytest.fixture
def admin(server, client):
    with Cyborg(server.url, server.token) as cyborg:
        client.report(HOST)
        cyborg.profile("gpu", ONE_GPU)
        yield cyborg
        cyborg.delete(ARQS, params={"arqs": ",".join(request["uuid"] for request in cyborg.requests())})
        for profile in cyborg.get("/device_profiles").json()["device_profiles"]:
            cyborg.delete(f"/device_profiles/{profile['uuid']}").raise_for_status()


def test_versions_are_found_without_a_token(server):
    with Cyborg(server.url, "wrong") as stranger:
        (version,) = stranger.get(f"{server.url}/accelerator").json()["versions"]
        assert stranger.get(version["links"][0]["href"]).json() == version
        assert (version["min_version"], version["max_version"]) == ("2.0", "2.3")
        assert stranger.get("/", headers=at("latest")).headers["openstack-api-version"] == "accelerator 2.3"
        assert [stranger.get("/", headers=at(version)).status_code for version in ("2.4", "1.0", "two")] == [
            406
        ] * 3
        assert stranger.get("/devices").status_code == 401


def test_profiles_are_made_found_and_deleted(admin):
    made = admin.profile("two", {"resources: CUSTOM_X ": 2, "trait:CUSTOM_L4": "forbidden", "accel:a": "b"})
    assert made["groups"] == [{"resources:CUSTOM_X": "2", "trait:CUSTOM_L4": "forbidden", "accel:a": "b"}]
    assert admin.get("/device_profiles?name=two,none").json() == {"device_profiles": [made]}
    assert admin.get(made["links"][0]["href"]).json() == {"device_profile": made}
    assert [admin.get("/device_profiles/two", headers=at(v)).status_code for v in (2.1, 2.2)] == [406, 200]
    assert admin.post("/device_profiles", json=[{"name": "two", "groups": [ONE_GPU]}]).status_code == 409
    assert "Did you mean 'two'?" in fault(admin.post(ARQS, json={"device_profile_name": "twoo"}))[1]
    assert [admin.delete(f"/device_profiles/{names}").status_code for names in ("two,no", "two,gpu")] == [
        404,
        204,
    ]


def test_a_profile_may_forbid_a_trait_that_no_device_has(admin, api):
    admin.profile("plain", ONE_GPU | {"trait:CUSTOM_NOWHERE": "forbidden"})
    assert len(api.candidates("resources1=PGPU:1&required1=!CUSTOM_NOWHERE")) == 1


def test_bad_input_is_refused_with_its_cause(admin):
    def profile(group=ONE_GPU, **more):
        return "POST", "/device_profiles", [{"name": "p", "groups": [group]} | more]

    (uuid,), good = admin.create("gpu"), binding("h", ident("rp"), "vm")
    for call, status, words in [
        (("POST", "/device_profiles", {"name": "p"}), 400, "a list of one"),
        (profile(name="a b"), 400, "not a valid name"),
        (profile(name=ident("p")), 400, "no UUID"),
        (profile(description="\0"), 400, "NUL"),
        (profile(groups=[]), 400, "1 to 256 devices"),
        (profile(groups=[{"resources:PGPU": 200}] * 2), 400, "1 to 256 devices"),
        (profile({"resources:PGPU": "0"}), 400, "whole number"),
        (profile({"resources:VCPU": "1"}), 400, "not a class of device"),
        (profile({"trait:CUSTOM_A": "required"}), 400, "asks for no device"),
        (profile(ONE_GPU | {"trait:A100": "required"}), 400, "not a custom trait"),
        (profile(ONE_GPU | {"trait:CUSTOM_A": "yes"}), 400, "required or forbidden"),
        (profile({"resource:PGPU": "1"}), 400, "Start it with resources:"),
        (("POST", ARQS, []), 400, "a mapping"),
        (("PATCH", ARQS, {}), 400, "must bind some"),
        (("PATCH", ARQS, {uuid: good[:2]}), 400, "lacks /instance_uuid"),
        (("PATCH", ARQS, {uuid: [*good, {"op": "remove", "path": "/hostname"}]}), 400, "one op"),
        (("PATCH", ARQS, {uuid: binding("h", "rp", "vm")}), 400, "not a UUID"),
        (("PATCH", ARQS, {uuid: binding("h", ident("rp"), "vm", state="Bound")}), 400, "unknown path"),
        (("PATCH", ARQS, {uuid: binding("h", ident("rp"), "vm", project_id="p")}), 406, "accelerator 2.1"),
        (("PATCH", ARQS, {uuid: good, ident("gone"): good}), 404, "no accelerator request"),
        (("DELETE", ARQS, None), 400, "either arqs or instance"),
        (("GET", f"{ARQS}?bind_state=done", None), 400, "resolved"),
        (("GET", "/devices?hostnme=h", None), 400, "Did you mean 'hostname'"),
        (("GET", f"/devices/{uuid}", None), 404, "no device"),
        (("POST", "/attributes", {}), 405, "agent's config"),
        (("PUT", ARQS, {}), 405, "Use GET or"),
    ]:
        method, path, body = call
        found = fault(admin.request(method, path, json=body))
        assert (found[0], words in found[1]) == (status, True), found
    assert [request["state"] for request in admin.requests()] == ["Initial"]


def test_a_ports_vf_is_bound_unbound_and_deleted(admin, api):
    admin.profile("vf", {"resources:SRIOV_NET_VF": "1"})
    api.allocate("vm", {(nic := api.uuid(f"h_dev_{NIC}")): {"SRIOV_NET_VF": 1}})
    (uuid,), (other,) = admin.create("vf"), admin.create("vf")
    assert [admin.bind([uuid], "h", nic, guest).status_code for guest in ("vm", "vm", "more")] == [
        202,
        202,
        409,
    ]
    (request,) = admin.requests(instance=ident("vm"), bind_state="resolved")
    assert (request["state"], request["attach_handle_type"], request["attach_handle_info"]) == (
        *("Bound", "PCI"),
        {"domain": "0000", "bus": "af", "device": "01", "function": "2", "physical_network": "fabric"},
    )
    admin.patch(ARQS, json={uuid: [{"op": "remove", "path": "/hostname"}]})
    request = admin.get(f"{ARQS}/{uuid}").json()
    assert (request["state"], request["instance_uuid"], request["attach_handle_info"]) == (
        "Unbound",
        None,
        {},
    )
    assert admin.delete(ARQS, params={"arqs": f"{ident('gone')},{uuid}"}).status_code == 404
    assert [request["uuid"] for request in admin.requests()] == [other]


def test_members_see_only_their_projects_requests_and_only_nova_binds(server, client, admin, api):
    api.allocate("vm", {(card := api.uuid(f"h_dev_{CARD}")): {"PGPU": 1}})
    with ExitStack() as stack:

        def caller(name, role, project=None, **headers):
            secret = client.create_token(name, role, project=project)
            stack.callback(client.revoke_token, name)
            return stack.enter_context(Cyborg(server.url, secret, **headers))

        member, reader = caller("ann", "member", "lab"), caller("eye", "reader")
        for_member = caller("bob", "member", "lab", x_service_token=server.token)
        for_rival = caller("cat", "member", "rivals", x_service_token=server.token)
        (uuid,), guest = member.create("gpu"), {"instance": ident("vm")}
        binds = [
            caller.bind([uuid], "h", card, "vm").status_code for caller in (member, for_rival, for_member)
        ]
        assert binds == [403, 404, 202]
        assert [len(caller.requests(**guest)) for caller in (member, reader, for_rival)] == [1, 1, 0]
        assert (for_rival.requests(), for_rival.get(f"{ARQS}/{uuid}").status_code) == ([], 404)
        assert [caller.delete(f"{ARQS}/{uuid}").status_code for caller in (member, reader, for_rival)] == [
            403,
            403,
            404,
        ]
        assert [caller.delete(ARQS, params=guest).status_code for caller in (member, for_rival)] == [403, 204]
        assert [request["state"] for request in member.requests()] == ["Bound"]
        theft = {uuid: binding("h", card, "vm", project_id="rivals")}
        assert for_member.patch(ARQS, json=theft, headers=at(2.1)).status_code == 403
        assert [member.get(path).status_code for path in ("/device_profiles", "/devices")] == [200, 403]
        assert member.delete("/device_profiles/gpu").status_code == 403
        assert (for_member.delete(ARQS, params=guest).status_code, admin.requests()) == (204, [])


def test_devices_deployables_and_attributes_refer_to_each_other(admin, api):
    (card,) = admin.get("/devices?vendor=10de&hostname=h&type=GPU").json()["devices"]
    parts = [
        deployable
        for deployable in admin.get("/deployables").json()["deployables"]
        if deployable["device_id"] == card["id"]
    ]
    assert [(deployable["rp_uuid"], deployable["num_accelerators"]) for deployable in parts] == [
        (api.uuid(f"h_dev_{CARD}"), 1),
        (api.uuid(f"h_dev_{CARD}_4Q"), 2),
    ]
    attributes = admin.get(f"/attributes?deployable_id={parts[1]['id']}").json()["attributes"]
    assert [attribute["value"] for attribute in attributes] == ["VGPU", "CUSTOM_L4", "CUSTOM_TYPE_4Q"]
    for document in (card, *parts, *attributes):
        assert admin.get(document["links"][0]["href"]).json() == document
    assert "status" not in card
    for verb, status, fits in (("disable", "maintaining", 0), ("enable", "enabled", 1)):
        admin.post(f"/devices/{card['uuid']}/{verb}").raise_for_status()
        assert admin.get(f"/devices/{card['uuid']}", headers=at(2.3)).json()["status"] == status
        assert len(api.candidates("resources=PGPU:1")) == fits


def test_a_missing_card_is_listed_with_nothing_to_give_until_it_is_forgotten(admin, api, client):
    client.report(host("lost", device(CARD, GPU)))
    client.report(host("lost"))
    (card,) = admin.get("/devices?hostname=lost", headers=at(2.3)).json()["devices"]
    assert (card["type"], card["status"]) == ("GPU", "maintaining")
    assert card["uuid"] not in admin.get("/deployables").text
    path = f"/resource_providers/{card['uuid']}/inventories"
    assert api.send("GET", path).json()["inventories"] == {}
    client.forget_missing("lost")
    assert api.send("GET", path).status_code == 404
    assert admin.get("/devices?hostname=lost").json()["devices"] == []


def test_the_default_policy(tmp_path):
    gate = read_settings(tmp_path / "c", config_for("http://nova.invalid"), RULES, on_loopback=True).gate
    roles = ("reader", "member", "manager", "service", "admin")
    for rule, allowed in {
        "arq:get_all": ["reader", "admin"],
        "arq:update": ["member", "service", "admin"],
        "arq:all_projects": ["admin"],
        "device:get_all": ["manager", "admin"],
        "device_profile:create": ["admin"],
        "import": ["admin"],
    }.items():
        project = {"project_id": "p"}
        assert [
            r for r in roles if gate.permits(project | {"roles": [r]}, f"cyborg:{rule}", project)
        ] == allowed
    with pytest.raises(BadInput, match="endpoint_override"):
        read_settings(tmp_path / "c", config_for("nova:8774"), RULES, on_loopback=True)


def test_only_an_event_that_nova_could_still_use_is_sent_again(tmp_path):
    with nova() as door:
        sender, told = read_settings(tmp_path / "c", config_for(door.url), RULES, on_loopback=True).nova, []
        for door.code in (200, 401, 404, 422, 503):
            with suppress(Unavailable):
                sender.send_bind_events("vm", {"request": False})
                told.append(door.code)
    assert told == [200, 404, 422]
    assert door.taken == [
        {"name": "accelerator-request-bound", "server_uuid": "vm", "tag": "request", "status": "failed"}
    ]

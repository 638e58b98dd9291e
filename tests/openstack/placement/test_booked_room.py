"""Allocations through Placement keep out of room that is booked, on reported hosts and in Nova's trees."""

import httpx
import pytest

from tests.support.memory import GPU, as_host, ask, gpus, host


@pytest.fixture
def native(server, client):
    with httpx.Client(
        base_url=f"{server.url}/v1", headers={"Authorization": f"Bearer {server.token}"}, trust_env=False
    ) as http:
        yield http
        for kind, key in (("reservations", "name"), ("windows", "uuid")):
            for item in http.get(f"/{kind}").json()["items"]:
                http.delete(f"/{kind}/{item[key]}").raise_for_status()


def reserve(native, name, request, start="+1h", end="+2h"):
    return native.put(
        f"/reservations/{name}", json={"request": request, "from": start, "until": end}
    ).status_code


def test_a_reported_host_offers_only_what_is_not_reserved(api, client, native):
    client.report(as_host(host("h", *gpus(2), resources={"VCPU": 8})))
    generation = api.get(f"/resource_providers/{api.uuid('h')}")["generation"]
    assert reserve(native, "r", ask(gpu=GPU, cpu={"class": "VCPU", "count": 6})) == 201
    inventories = api.get(f"/resource_providers/{api.uuid('h')}/inventories")
    assert inventories["inventories"]["VCPU"]["reserved"] == 6
    assert inventories["resource_provider_generation"] > generation
    assert [len(api.candidates(f"resources={each}")) for each in ("PGPU:1", "VCPU:2", "VCPU:3")] == [1, 1, 0]
    statuses = [
        api.allocate(f"guest{number}", {api.uuid(f"h_dev_gpu{number}"): {"PGPU": 1}}) for number in (0, 1)
    ]
    assert sorted(statuses) == [204, 409]


@pytest.mark.parametrize(("resource_class", "is_on_root"), [("VCPU", True), ("VGPU", False)])
def test_novas_own_inventories_are_shared_over_time(api, native, resource_class, is_on_root):
    root = api.provider("compute", VCPU=8)
    provider = root if is_on_root else api.provider("card", root, VGPU=8)
    request = ask(some={"class": resource_class, "count": 5})
    assert [reserve(native, "first", request), reserve(native, "same-time", request)] == [201, 409]
    assert reserve(native, "later", request, "+3h", "+4h") == 201
    assert [api.allocate("guest", {provider: {resource_class: amount}}) for amount in (4, 3)] == [409, 204]


def test_a_guest_may_leave_a_host_that_is_to_close_but_no_other_may_come(api, native):
    root = api.provider("compute", VCPU=8)
    assert api.allocate("guest", {root: {"VCPU": 2}}) == 204
    (window,) = native.post("/windows", json={"hosts": ["compute"], "from": "+1h", "until": "+2h"}).json()
    assert len(window["claims"]) == 1
    assert api.allocate("other", {root: {"VCPU": 1}}) == 409
    assert api.allocate("guest", {root: {"VCPU": 1}}, generation=1) == 204

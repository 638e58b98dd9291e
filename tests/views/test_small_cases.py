"""Small cases in which a count is easily wrong, each with the numbers that are right."""

import re

import pytest

from tests.support.memory import GPU, ask, device, host
from tests.support.placement import GENERATION, holding, ident
from tests.views.server import serving

HALVES = {"class": "VGPU", "type": "half", "count": 2}
PAIRS = {"class": "VGPU", "type": "pair", "size": 2, "starts": [0, 2, 4]}
TRIPLES = {"class": "VGPU", "type": "triple", "size": 3, "starts": [0, 3]}


@pytest.fixture(scope="module")
def local():
    with serving() as server:
        yield server


@pytest.fixture
def name(request):
    """Of the test's own host."""
    return request.node.name


def report(server, name, *devices, **more):
    """The first device, as it is then shown."""
    assert server.accepts("PUT", f"/v1/hosts/{name}", host(name, *devices, **more))
    return server.listed("/v1/devices", host=name)[0]


def claim(server, name, **needs):
    assert server.accepts("PUT", f"/v1/claims/{name}", ask(**needs) | {"hosts": {"where": {"host": name}}})


def provide(server, name, parent=None, **totals):
    provider = {"name": name, "uuid": ident(name), "parent_provider_uuid": parent and ident(parent)}
    assert server.accepts("POST", "/placement/resource_providers", provider)
    body = {"inventories": {key: {"total": total} for key, total in totals.items()}, GENERATION: 0}
    assert server.accepts("PUT", f"/placement/resource_providers/{ident(name)}/inventories", body)
    return ident(name)


def with_a_pod(card, of_type, slot, state="held"):
    pod = {"namespace": "ml", "name": "p", "class": "VGPU", "type": of_type, "slots": [slot], "state": state}
    return card | {"allocator": "kubernetes", "resource_claims": [pod]}


def numbers(count):
    return {key: number for key, number in count.items() if number and isinstance(number, int)}


def drawn(server, name):
    return re.findall(r'<div class="fill (\w+)', server.get("/console/host", name=name))


def in_use(server, name):
    return re.search(rf"{name}: (\d+%) in use", server.get("/console/"))[1]


def test_a_class_has_only_as_many_units_as_fit_together(local, name):
    (count,) = report(local, name, device("d", PAIRS, TRIPLES))["classes"]
    assert numbers(count) == {"total": 3, "free": 3}


def test_what_kubernetes_left_unclean_is_stranded(local, name):
    shown = report(local, name, with_a_pod(device("d", HALVES | {"occupied": [0]}), "half", 0, "quarantined"))
    assert numbers(shown["offers"][0]) == {"total": 2, "stranded": 1, "kubernetes": 1}
    assert shown["states"] == ["quarantined", "kubernetes"]
    assert drawn(local, name) == ["quarantined", "kubernetes"]
    assert "Restore" not in local.get("/console/host", name=name)


def test_kubernetes_cannot_hand_out_what_is_barred(local, name):
    shown = report(local, name, device("d", HALVES | {"barred": "no driver"}), allocator="kubernetes")
    assert numbers(shown["offers"][0]) == {"total": 2, "stranded": 2}


def test_a_pod_still_counts_once_its_type_is_withdrawn(local, name):
    shown = report(local, name, with_a_pod(device("d", PAIRS), "half", 0))
    assert [numbers(count) for count in shown["withdrawn"]] == [{"total": 1, "occupied": 1}]


def test_a_pod_covers_the_cells_of_its_own_mode(local, name):
    mixed = PAIRS | {"type": "half", "mode": "mixed", "occupied": [0]}
    report(local, name, with_a_pod(device("d", HALVES, mixed), "half", 0))
    assert in_use(local, name) == "33%"


def test_a_cordon_does_not_hide_an_iommu_group(local, name):
    cards = device("a", GPU, iommu_group="7"), device("b", GPU | {"occupied": [0]}, iommu_group="7")
    report(local, name, *cards)
    assert local.accepts("PUT", f"/v1/hosts/{name}/cordon", {})
    causes = report(local, name, *cards)["causes"]
    assert [cause["code"] for cause in causes] == ["host_cordoned", "iommu_group_in_use"]


def test_a_stranger_does_not_hide_a_claim_in_the_drawing(local, name):
    report(local, name, device("d", {"class": "VGPU", "type": "half", "starts": [1]}))
    claim(local, name, it={"class": "VGPU"})
    report(local, name, device("d", PAIRS | {"mode": "other", "occupied": [0]}))
    assert drawn(local, name) == ["occupied", "held", *["displaced"] * 4]


def test_a_device_made_through_placement_is_drawn_and_used_by_its_amounts(local, name):
    provide(local, name, VCPU=4)
    card = provide(local, f"{name}-card", name, FPGA=2, PGPU=2)
    assert local.accepts("PUT", f"/placement/allocations/{ident('vm')}", holding({card: {"FPGA": 2}}))
    assert drawn(local, name) == ["held", "free", "free"]  # The first is two cells wide.
    assert ident("vm") in local.get("/console/host", name=name)
    assert in_use(local, name) == "50%"
    path = f"/placement/resource_providers/{card}"
    reserved = {"total": 2, "reserved": 2, GENERATION: local.get(path)["generation"]}
    assert local.accepts("PUT", f"{path}/inventories/FPGA", reserved)
    assert in_use(local, name) == "50%"


def test_an_allocation_on_two_hosts_is_two_replicas_everywhere(local, name):
    amounts = {provide(local, f"{name}-{number}", VCPU=4): {"VCPU": 1} for number in (1, 2)}
    assert local.accepts("PUT", f"/placement/allocations/{ident(name)}", holding(amounts))
    assert len(local.get(f"/v1/claims/{ident(name)}", project="p")["replicas"]) == 2
    assert 'data-label="Replicas">2</td>' in local.get("/console/claims", q=ident(name))

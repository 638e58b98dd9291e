"""The Placement API where it meets the rest of the ledger. The openstack suite has the original."""

import pytest

from slotwise import InUse, NameTaken, NoFit
from slotwise.openstack.placement.api.routes import ROUTES
from tests.support.memory import GPU, MIG, VF, ask, device, gpus, host, vgpu
from tests.support.placement import GENERATION, holding, ident

CARD = "0000:3b:00.0"


def stock(api, name):
    """Each class's (total, reserved, used)."""
    path = f"/resource_providers/{api.uuid(name)}"
    used = api.get(f"{path}/usages")["usages"]
    return {
        key: (inventory["total"], inventory["reserved"], used[key])
        for key, inventory in api.get(f"{path}/inventories")["inventories"].items()
    }


def generation(api, name):
    return api.get(f"/resource_providers/{api.uuid(name)}")["generation"]


def test_every_route_but_the_first_wants_the_token(api):
    statuses = {
        route.path: api.send(
            route.method, route.path.format(uuid="u", name="n"), **{"X-Auth-Token": "wrong"}
        ).status_code
        for route in ROUTES
    }
    assert (statuses.pop("/"), set(statuses.values())) == (200, {401})


class TestAReportedHost:
    def test_is_a_tree(self, api, client):
        card = device(CARD, GPU, vgpu("A100-4C", 10), numa=1, traits=["CUSTOM_A100"])
        client.report(host("h", card, device("f", {"class": "FPGA"}), cpus=8, resources={"DISK_GB": 9}))
        tree = {
            provider["uuid"]: provider for provider in api.get("/resource_providers")["resource_providers"]
        }
        parents = {
            provider["name"]: tree.get(provider["parent_provider_uuid"], {}).get("name")
            for provider in tree.values()
        }
        assert parents == {
            "h": None,
            "h_numa_0": "h",
            "h_numa_1": "h",
            "h_dev_f": "h",
            f"h_dev_{CARD}": "h_numa_1",
            f"h_dev_{CARD}_A100-4C": f"h_dev_{CARD}",
        }
        typed = api.uuid(f"h_dev_{CARD}_A100-4C")
        assert api.get(f"/resource_providers/{typed}/traits")["traits"] == [
            "CUSTOM_A100",
            "CUSTOM_TYPE_A100_4C",
        ]
        assert api.send("GET", "/traits/CUSTOM_TYPE_A100_4C").status_code == 204
        assert (
            len(api.get("/resource_providers?required=HW_NUMA_ROOT&resources=VCPU:8")["resource_providers"])
            == 2
        )
        assert [stock(api, name) for name in ("h", "h_dev_f")] == [
            {"DISK_GB": (9, 0, 0)},
            {"FPGA": (1, 0, 0)},
        ]

    def test_shows_a_native_claim_and_reserves_what_no_longer_fits(self, api, client):
        client.report(host("h", device("a", GPU, *MIG)))
        claim = client.claim("c", ask(v=vgpu("3g")))
        assert [stock(api, f"h_dev_a{suffix}") for suffix in ("", "_1g", "_3g")] == [
            *({"PGPU": (1, 1, 0)}, {"VGPU": (7, 3, 0)}, {"VGPU": (2, 0, 1)})
        ]
        held = api.get(f"/allocations/{claim.uuid}")["allocations"]
        assert {uuid: allocation["resources"] for uuid, allocation in held.items()} == {
            api.uuid("h_dev_a_3g"): {"VGPU": 1}
        }
        seen = generation(api, "h_dev_a")
        client.release("c")
        assert (stock(api, "h_dev_a"), generation(api, "h_dev_a")) == ({"PGPU": (1, 0, 0)}, seen + 1)
        assert list(client.claims()) == []

    def test_gives_an_allocation_real_devices_and_handles(self, api, client):
        client.report(host("h", device(CARD, GPU, numa=0), cpus=8))
        assert (
            api.allocate("vm", {api.uuid(f"h_dev_{CARD}"): {"PGPU": 1}, api.uuid("h_numa_0"): {"VCPU": 3}})
            == 204
        )
        assert client.capacity(ask(c={"class": "VCPU"})).fits == 13
        with pytest.raises(NoFit):
            client.claim("c", ask(g=GPU))
        client.project = "p"
        assert 'bus="0x3b"' in client.attachment(ident("vm")).libvirt

    def test_offers_and_grants_only_what_modes_and_cells_allow(self, api, client):
        client.report(host("h", device("a", GPU, *MIG)))
        typed = (
            "&".join(f"resources{n}=VGPU:{{}}&required{n}=CUSTOM_TYPE_{{}}" for n in (1, 2))
            + "&group_policy=none"
        )
        assert len(api.candidates(typed.format(1, "4G", 1, "3G"))) == 1
        assert api.candidates(typed.format(1, "4G", 2, "2G")) == []
        assert api.candidates("resources=VGPU:1,PGPU:1") == []
        assert (
            api.allocate("vm", {api.uuid("h_dev_a_4g"): {"VGPU": 1}, api.uuid("h_dev_a_2g"): {"VGPU": 2}})
            == 409
        )

    def test_keeps_an_iommu_group_for_one_consumer(self, api, client):
        client.report(host("h", device("a", GPU, iommu_group=1), device("b", GPU, iommu_group=1)))
        a, b = ({api.uuid(f"h_dev_{name}"): {"PGPU": 1}} for name in "ab")
        assert (api.allocate("one", a), api.candidates("resources=PGPU:1"), api.allocate("two", b)) == (
            204,
            [],
            409,
        )
        assert api.allocate("one", a | b, 1) == 204
        split = {ident("one"): holding(a, 2), ident("two"): holding(b)}
        assert api.send("POST", "/allocations", split).status_code == 409

    @pytest.mark.parametrize("reported_later", [False, True])
    def test_keeps_a_companions_iommu_group_too(self, api, client, reported_later):
        other, card = (
            device("b", GPU, iommu_group=2),
            device("a", GPU, iommu_group=1, companion_iommu_groups=2),
        )
        client.report(host("h", device("a", GPU, iommu_group=1) if reported_later else card, other))
        a, b = ({api.uuid(f"h_dev_{name}"): {"PGPU": 1}} for name in "ab")
        assert api.allocate("one", a) == 204
        client.report(host("h", card, other))
        assert (stock(api, "h_dev_b"), api.candidates("resources=PGPU:1")) == ({"PGPU": (1, 1, 0)}, [])
        assert (api.allocate("two", b), api.allocate("one", a | b, 1)) == (409, 204)

    def test_keeps_slots_through_a_rewrite_a_move_and_a_reshape(self, api, client):
        client.report(host("h", device("nic", VF | {"count": 4})))
        nic, other = api.uuid("h_dev_nic"), api.provider("other")
        client.claim("first", ask(n=VF | {"count": 2}))
        api.allocate("vm", {nic: {"SRIOV_NET_VF": 1}})
        client.release("first")
        client.project = "p"

        def slots(consumer):
            return [unit.slot for unit in client.get_claim(ident(consumer)).replicas[0].assignments]

        both = {nic: {"SRIOV_NET_VF": 2}}
        assert (slots("vm"), api.allocate("vm", both, 1), slots("vm")) == ([2], 204, [2, 0])
        api.ok("POST", "/allocations", {ident("migration"): holding(both), ident("vm"): holding({}, 2)})
        assert slots("migration") == [2, 0]
        inventories = {other: {GENERATION: 0, "inventories": {"DISK_GB": {"total": 1}}}}
        api.ok(
            "POST",
            "/reshaper",
            {"inventories": inventories, "allocations": {ident("migration"): holding(both, 1)}},
        )
        assert slots("migration") == [2, 0]

    def test_keeps_an_operators_traits_and_aggregates_through_reports(self, api, client):
        document = host("h", device("a", GPU, traits=["CUSTOM_OWN"]))
        client.report(document)
        card = api.uuid("h_dev_a")
        api.ok("PUT", "/traits/CUSTOM_ADDED")
        assert api.put(card, "traits", ["CUSTOM_ADDED"]).status_code == 409
        assert api.put(card, "traits", ["CUSTOM_OWN", "CUSTOM_ADDED"]).status_code == 200
        assert api.put(card, "aggregates", [ident("zone")]).status_code == 200
        client.report(host("h"))  # the card drops off the bus for a moment
        client.report(document | {"devices": [device("a", GPU)]})
        assert (
            len(
                api.candidates(
                    f"resources=PGPU:1&required=CUSTOM_ADDED,!CUSTOM_OWN&member_of={ident('zone')}"
                )
            )
            == 1
        )
        assert client.capacity(ask(g=GPU | {"traits": ["CUSTOM_ADDED"]})).fits == 1

    def test_binds_several_consumers_together(self, api, client):
        client.report(host("h", device("a", *MIG)))
        amounts = {"one": {api.uuid("h_dev_a_2g"): {"VGPU": 2}}, "two": {api.uuid("h_dev_a_3g"): {"VGPU": 1}}}
        api.ok("POST", "/allocations", {ident(name): holding(amount) for name, amount in amounts.items()})
        assert [holder.slots for holder in next(client.devices()).holders] == [(0, 2), (4,)]

    def test_keeps_a_native_claim_as_it_is(self, api, client):
        client.report(host("h", *gpus(1)))
        claim = client.claim("c", ask(g=GPU))
        seen = api.get(path := f"/allocations/{claim.uuid}")
        assert [
            api.send("PUT", path, body).status_code for body in (seen | {"project_id": "mine"}, seen)
        ] == [
            409,
            204,
        ]
        # The second is what `nova-manage placement audit --delete` sends for an unknown consumer.
        emptied = api.get(path) | {"allocations": {}}
        for refusal in (api.send("PUT", path, emptied), api.send("DELETE", path)):
            assert (refusal.status_code, "slotwise release" in refusal.text) == (409, True)
        assert client.get_claim("c") == claim

    def test_shares_a_class_with_a_provider_made_below_it(self, api, client):
        client.report(host("h", cpus=2))
        api.provider("more", api.uuid("h"), VCPU=8)
        assert client.capacity(ask(c={"class": "VCPU"})).fits == 12
        assert client.get_host("h").foreign_providers == 1

    def test_cannot_be_restocked_renamed_or_deleted_through_placement(self, api, client):
        client.report(host("h", device("a", GPU)))
        card = api.uuid("h_dev_a")
        responses = [
            api.put(card, "inventories", {"PGPU": {"total": 2}}),
            api.send("PUT", f"/resource_providers/{card}", {"name": "mine"}),
            api.send("DELETE", f"/resource_providers/{card}"),
            api.send("POST", "/resource_providers", {"name": "h_dev_a"}),
        ]
        assert [response.status_code for response in responses] == [409] * 4

    def test_keeps_a_missing_device_until_its_allocation_goes(self, api, client):
        client.report(host("h", device("a", vgpu("t", 2))))
        typed = api.uuid("h_dev_a_t")
        api.allocate("vm", {typed: {"VGPU": 1}})
        client.report(host("h"))
        assert (stock(api, "h_dev_a_t"), api.allocate("vm", {typed: {"VGPU": 1}}, 1)) == (
            {"VGPU": (1, 0, 1)},
            204,
        )
        api.ok("DELETE", f"/allocations/{ident('vm')}")
        assert api.send("GET", f"/resource_providers/{typed}").status_code == 404


class TestATreeMadeThroughPlacement:
    @pytest.fixture
    def tree(self, api):
        root = api.provider("rack/compute 1", DISK_GB={"total": 100, "step_size": 10})
        nodes = [
            api.provider(f"node{n}", root, ["HW_NUMA_ROOT"], VCPU={"total": 4, "allocation_ratio": 2})
            for n in (0, 1)
        ]
        api.provider("port", root, NET_BW_EGR_KILOBIT_PER_SEC=10**7)
        return api.provider("card", nodes[1], VGPU=4, SRIOV_NET_VF=2)

    def test_is_a_host_that_can_be_claimed(self, api, client, tree):
        needs = {"v": {"class": "VGPU", "count": 2}, "n": VF, "c": {"class": "VCPU", "count": 8}}
        claim = client.claim("c", ask({"same": "numa"}, **needs))
        assert [(unit.device, unit.slot, unit.numa) for unit in claim.replicas[0].assignments] == [
            *(("card", 0, 1), ("card", 1, 1), ("card", 0, 1), (None, None, 1))
        ]
        assert stock(api, "card") == {"VGPU": (4, 0, 2), "SRIOV_NET_VF": (2, 0, 1)}
        assert (api.allocate("vm", {tree: {"VGPU": 3}}), api.allocate("vm", {tree: {"VGPU": 2}})) == (
            409,
            204,
        )
        assert client.capacity(ask(v={"class": "VGPU"})).fits == 0
        assert client.get_host("rack/compute 1").name == claim.replicas[0].host

    def test_holds_native_claims_to_its_steps_and_counts_bandwidth(self, client, tree):
        assert [client.capacity(ask(d={"class": "DISK_GB", "count": n})).fits for n in (20, 25)] == [5, 0]
        assert client.capacity(ask(b={"class": "NET_BW_EGR_KILOBIT_PER_SEC", "count": 10**6})).fits == 10

    def test_holds_native_claims_to_a_devices_max_unit(self, api, client):
        api.provider("card", api.provider("h"), VGPU={"total": 4, "max_unit": 1})
        assert [client.capacity(ask(v={"class": "VGPU", "count": n})).fits for n in (1, 2)] == [4, 0]

    def test_takes_its_claims_along_when_it_moves(self, api, client, tree):
        client.claim("c", ask(v={"class": "VGPU"}))
        api.ok("PUT", f"/resource_providers/{tree}", {"name": "alone", "parent_provider_uuid": None})
        assert client.get_claim("c").replicas[0].host == "alone"
        assert client.capacity(ask(v={"class": "VGPU"})).fits == 3


class TestUnderNovasRoot:
    REPORT = host("cn1", device("a", GPU, numa=0), root="nova", attributes={"rack": "r1"})

    def serves(self, api):
        return len(api.candidates("resources=VCPU:1,PGPU:1"))

    def test_devices_wait_for_the_root(self, api, client):
        assert client.report(self.REPORT).waiting
        assert (api.get("/resource_providers")["resource_providers"], client.capacity(ask(g=GPU)).fits) == (
            [],
            0,
        )
        api.provider("cn1", VCPU=8)
        assert (self.serves(api), client.get_host("cn1").waiting) == (1, False)
        assert (
            client.capacity(ask(g=GPU, c={"class": "VCPU"}) | {"hosts": {"where": {"rack": "r1"}}}).fits == 1
        )

    def test_devices_join_a_root_that_is_there_and_leave_it_as_it_was(self, api, client):
        api.provider("cn1", VCPU=8)
        before = generation(api, "cn1")
        with pytest.raises(NameTaken, match="root: nova"):
            client.report(self.REPORT | {"root": None})
        client.report(self.REPORT)
        assert (self.serves(api), generation(api, "cn1")) == (1, before)
        client.remove_host("cn1")
        assert [provider["name"] for provider in api.get("/resource_providers")["resource_providers"]] == [
            "cn1"
        ]

    def test_a_class_that_nova_also_has_is_served_by_both(self, api, client):
        api.provider("cn1", PGPU=1)
        client.report(self.REPORT)
        claim = client.claim("c", ask(g=GPU | {"count": 2}))
        assert {unit.device for unit in claim.replicas[0].assignments} == {"a", "cn1"}
        assert api.candidates("resources=PGPU:1") == []

    def test_devices_return_when_nova_makes_the_host_again(self, api, client):
        root = api.provider("cn1", VCPU=8)
        client.report(self.REPORT)
        card = api.uuid("cn1_dev_a")
        client.claim("c", ask(g=GPU))
        assert api.send("DELETE", f"/resource_providers/{root}").status_code == 409
        with pytest.raises(InUse):
            client.remove_host("cn1")
        client.release("c")
        api.ok("DELETE", f"/resource_providers/{root}")
        assert client.get_host("cn1").waiting
        new = api.ok("POST", "/resource_providers", {"name": "cn1"})["uuid"]
        assert api.get(f"/resource_providers/{card}")["root_provider_uuid"] == new != root


def test_an_inventory_in_use_is_refused_in_the_words_that_nova_looks_for(api):
    provider = api.provider("root", VCPU=4, VGPU=1)
    assert api.allocate("vm", {provider: {"VGPU": 1}}) == 204
    (error,) = api.put(provider, "inventories", {"VCPU": {"total": 4}}).json()["errors"]
    assert (error["status"], error["code"]) == (409, "placement.inventory.inuse")
    assert error["detail"].startswith("There was a conflict when trying to complete your request.")
    assert (
        f"update conflict: Inventory for 'VGPU' on resource provider '{provider}' in use." in error["detail"]
    )

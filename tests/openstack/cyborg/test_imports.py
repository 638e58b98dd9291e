"""Taking over from Cyborg, with no server. tests/suites/openstack has the same against Cyborg itself."""

import pytest

from slotwise import BadInput, Refused
from slotwise.formats.fields import Field
from slotwise.model.placement import ConsumerWrite
from slotwise.model.records.allocations import Inventory
from slotwise.model.records.providers import Provider
from slotwise.model.records.registry import Change, by_uuid
from slotwise.openstack.cyborg.commands.imports import import_copy
from slotwise.openstack.cyborg.commands.units import attach_handle_of
from slotwise.openstack.cyborg.copies import read_copy
from slotwise.openstack.placement.commands import allocations
from slotwise.state.placement_lookups import placement_amounts, provider_by_name
from tests.support.memory import GPU, Memory, ask, device, host
from tests.support.placement import ident

FIRST, SECOND, SHARED = "0000:01:00.0", "0000:02:00.0", "0000:03:00.0"
BUSY = GPU | {"occupied": [0]}
MDEVS = [ident("mdev-a"), ident("mdev-b")]
VGPUS = {"class": "VGPU", "type": "4Q", "count": 4, "mdev_type": "nvidia-7", "occupied": [2, 3]}
VGPUS["occupants"] = {"2": MDEVS[0], "3": MDEVS[1]}
PROFILE = {"uuid": ident("gpu"), "name": "gpu", "groups": [{"resources:PGPU": "1"}], "links": []}


def bound(guest, card, mdev=None, **changes):
    """A request as Cyborg lists it."""
    address = dict(
        zip(("domain", "bus", "device", "function"), card.replace(".", ":").split(":"), strict=True)
    )
    return {
        "uuid": ident(f"{guest} {card} {mdev}"),
        "state": "Bound",
        "device_profile_name": "gpu",
        "device_profile_group_id": 0,
        "hostname": "cn1",
        "device_rp_uuid": ident(card),
        "instance_uuid": ident(guest),
        "attach_handle_type": "MDEV" if mdev else "PCI",
        "attach_handle_uuid": mdev or ident("handle"),
        "attach_handle_info": address,
    } | changes


class Cloud(Memory):
    """A host whose devices an agent reports, and for each of which Cyborg has a provider."""

    def __init__(self, *devices):
        super().__init__(host("cn1", *devices, cpus=8))
        self.deployables = []
        for each in devices:
            offer = each["offers"][0]
            self.add_provider(each["id"], {offer["class"]: Inventory(offer.get("count", 1))})

    def add_provider(self, card, inventories, traits=()):
        root = self.fleet.hosts["cn1"].root_provider.uuid
        provider = Provider(
            ident(card), f"cn1_{card}", "placement", root, root, inventories=inventories, traits=traits
        )
        self.enact(Change(providers=by_uuid([provider])))
        self.deployables.append({"rp_uuid": provider.uuid})

    def allocate(self, guest, amounts):
        write = ConsumerWrite(ident(guest), amounts, "lab", "u", "INSTANCE", None)
        self.enact(allocations.replace_allocations(self.fleet, [write], self.now))

    def boot(self, guest, card):
        self.allocate(guest, {ident(card): {"PGPU": 1}})
        return bound(guest, card)

    def uuid(self, name):
        return provider_by_name(self.fleet, name).uuid

    def take_over(self, *requests, profiles=(PROFILE,)):
        body = {"device_profiles": list(profiles), "arqs": list(requests), "deployables": self.deployables}
        change, result = import_copy(self.fleet, read_copy(Field(body, "body"), self.now), self.now)
        self.enact(change)
        return result

    def handles(self, guest):
        requests = sorted(
            self.fleet.accelerator_requests.bound_to(ident(guest)), key=lambda each: each.created_at
        )
        handles = [attach_handle_of(self.fleet, request).handle for request in requests]
        return [handle.uuid or handle.address for handle in handles]


def test_each_guest_keeps_its_very_units_in_their_order_and_the_rest_of_its_allocation():
    cloud = Cloud(device(FIRST, BUSY), device(SECOND, BUSY), device(SHARED, VGPUS))
    cpus = {cloud.uuid("cn1_numa_0"): {"VCPU": 2}}
    cloud.allocate("a", cpus | {ident(SECOND): {"PGPU": 1}, ident(SHARED): {"VGPU": 2}})
    requests = (
        bound("a", SHARED, MDEVS[1]),
        bound("a", SECOND),
        bound("a", SHARED, MDEVS[0]),
        cloud.boot("b", FIRST),
    )
    result = cloud.take_over(*requests)
    assert (result.device_profiles, result.requests, result.guests, result.removed_providers) == (1, 4, 2, 3)
    assert (cloud.handles("a"), cloud.handles("b")) == ([MDEVS[1], SECOND, MDEVS[0]], [FIRST])
    amounts = cpus | {
        cloud.uuid(f"cn1_dev_{SECOND}"): {"PGPU": 1},
        cloud.uuid(f"cn1_dev_{SHARED}_4Q"): {"VGPU": 2},
    }
    assert placement_amounts(cloud.fleet.consumers[ident("a")]) == amounts
    assert {request.project for request in cloud.fleet.accelerator_requests.values()} == {"lab"}

    cloud.allocate("a", amounts)  # Nova writes an allocation again when it heals one.
    assert cloud.handles("a") == [MDEVS[1], SECOND, MDEVS[0]]
    assert cloud.take_over(*requests).requests == 0


def test_a_stopped_guests_card_stays_held_once_the_agent_no_longer_calls_it_occupied():
    cloud = Cloud(device(FIRST, BUSY), device(SECOND, GPU))
    cloud.take_over(cloud.boot("a", FIRST))
    cloud.report(host("cn1", device(FIRST, GPU), device(SECOND, GPU), cpus=8))
    assert cloud.capacity(ask(gpu=GPU)) == 1


def test_all_that_is_left_out_is_named():
    cloud = Cloud(device(FIRST, BUSY), device(SECOND, GPU))
    cloud.add_provider("fpga", {"FPGA": Inventory(1)})
    cloud.add_provider("marked", {"PGPU": Inventory(1)}, traits=("CUSTOM_FAST", "CUSTOM_OLD", "OWNER_CYBORG"))
    cloud.deployables.append({"rp_uuid": ident("unknown")})
    fast = PROFILE | {"groups": [{"resources:PGPU": "1", "trait:CUSTOM_FAST": "required"}]}
    failed, leaked, reused = bound("x", SECOND, state="BindFailed"), bound("y", SECOND), bound("z", FIRST)
    result = cloud.take_over(failed, leaked, reused, cloud.boot("a", FIRST), profiles=[fast])
    assert set(result.left_out) == {
        f"request {failed['uuid']}: it is BindFailed, and not Bound",
        f"request {leaked['uuid']}: instance {ident('y')} has no allocation",
        f"request {reused['uuid']}: instance {ident('z')} has no allocation",
        f"provider {ident('unknown')}: the ledger lacks it",
        "host cn1: FPGA was on 1 of Cyborg's providers, and is on 0 of the agent's devices",
        "host cn1: PGPU was on 3 of Cyborg's providers, and is on 2 of the agent's devices",
        "host cn1: PGPU with CUSTOM_FAST was on 1 of Cyborg's providers, and is on 0 of the agent's devices",
        "host cn1: PGPU with CUSTOM_OLD was on 1 of Cyborg's providers, and is on 0 of the agent's devices",
    }
    assert cloud.handles("a") == [FIRST]


@pytest.mark.parametrize(
    ("offer", "reason"),
    [
        (GPU, "is not `occupied`"),
        (BUSY | {"class": "CUSTOM_GPU"}, "is CUSTOM_GPU to the agent, but PGPU to Cyborg"),
        (
            BUSY | {"handles": {"0": {"kind": "pci", "address": FIRST, "keep_driver": True}}},
            "keep its driver",
        ),
    ],
)
def test_a_unit_that_the_guest_could_not_keep_is_refused(offer, reason):
    cloud = Cloud(device(FIRST, GPU))
    cloud.report(host("cn1", device(FIRST, offer), cpus=8))
    with pytest.raises(Refused, match=f"{FIRST} of instance {ident('a')} on cn1.*{reason}"):
        cloud.take_over(cloud.boot("a", FIRST))


def test_requests_must_agree_with_allocations():
    cloud = Cloud(device(FIRST, BUSY), device(SECOND, BUSY))
    first, second = cloud.boot("a", FIRST), cloud.boot("b", SECOND)
    for requests, reason in (
        ([first], "is allocated 1 .* lists 0 as bound"),
        ([first, second | {"state": "BindStarted"}], "is allocated 1 .* lists 0 as bound"),
        ([first, second, bound("a", SECOND)], "is allocated 0 .* lists 1 as bound"),
        ([first, second | {"attach_handle_info": first["attach_handle_info"]}], "is bound twice"),
        ([first, second | {"device_rp_uuid": ident("unknown")}], "provider that Cyborg does not list"),
    ):
        with pytest.raises(Refused, match=reason):
            cloud.take_over(*requests)


def test_placement_must_be_imported_first_but_cyborg_may_call_a_host_otherwise():
    (empty := Cloud()).deployables.append({"rp_uuid": ident(FIRST)})
    with pytest.raises(Refused, match="import placement"):
        empty.take_over()
    cloud = Cloud(device(FIRST, BUSY))
    assert cloud.take_over(cloud.boot("a", FIRST) | {"hostname": "cn1.example.net"}).requests == 1


def test_two_guests_cannot_share_an_iommu_group_but_one_may_have_it_all():
    cloud = Cloud(device(FIRST, BUSY, iommu_group=1), device(SECOND, BUSY, iommu_group=1))
    with pytest.raises(Refused, match="IOMMU group, is bound twice"):
        cloud.take_over(cloud.boot("a", FIRST), cloud.boot("b", SECOND))
    cloud.allocate("b", {})
    cloud.allocate("a", {ident(card): {"PGPU": 1} for card in (FIRST, SECOND)})
    assert cloud.take_over(bound("a", FIRST), bound("a", SECOND)).requests == 2


def test_a_device_that_has_gone_to_another_is_not_given_twice():
    cloud = Cloud(device(FIRST, GPU))
    request = cloud.boot("a", FIRST)
    cloud.allocate("other", {cloud.uuid(f"cn1_dev_{FIRST}"): {"PGPU": 1}})
    cloud.report(host("cn1", device(FIRST, BUSY), cpus=8))
    with pytest.raises(Refused, match="release any claim that has taken"):
        cloud.take_over(request)


def test_a_guest_that_has_its_device_but_no_allocation_is_refused():
    with pytest.raises(Refused, match="is in use, but the instance has no allocation"):
        Cloud(device(FIRST, BUSY)).take_over(bound("a", FIRST))


def test_a_guest_gets_no_second_set_of_requests():
    cloud = Cloud(device(FIRST, BUSY), device(SECOND, BUSY))
    cloud.take_over(cloud.boot("a", FIRST))
    with pytest.raises(Refused, match="has other requests in Slotwise"):
        cloud.take_over(bound("a", SECOND))


def test_only_idle_and_enabled_providers_of_cyborgs_are_removed():
    cloud = Cloud(device(FIRST, GPU))
    cloud.add_provider("fpga", {"FPGA": Inventory(1)})
    cloud.claim(ask(fpga={"class": "FPGA"}), "native")
    with pytest.raises(Refused, match="the claim native of default holds"):
        cloud.take_over()
    cloud.release("native")
    cloud.add_provider("fpga", {"FPGA": Inventory(1, reserved=1)})
    with pytest.raises(Refused, match="provider cn1_fpga is disabled"):
        cloud.take_over()
    cloud.deployables = [{"rp_uuid": cloud.uuid(f"cn1_dev_{FIRST}")}]
    with pytest.raises(Refused, match="Only Cyborg's own providers"):
        cloud.take_over()


def test_a_profile_never_replaces_another():
    (cloud := Cloud()).take_over()
    assert cloud.take_over(profiles=[PROFILE | {"uuid": ident("twin")}]).device_profiles == 0
    with pytest.raises(Refused, match="Nothing was imported: Slotwise has another device profile named gpu"):
        cloud.take_over(profiles=[PROFILE | {"groups": [{"resources:PGPU": "2"}]}])


@pytest.mark.parametrize(
    ("requests", "profiles", "reason"),
    [
        ([bound("a", FIRST, attach_handle_type="TEST_PCI")], [], "Cyborg's request .*TEST_PCI"),
        ([bound("a", "0000:zz:00.0")], [], "Cyborg's request .*not a PCI address"),
        ([bound("a", FIRST)] * 2, [], "twice"),
        ([], [PROFILE, PROFILE | {"name": "other"}], "twice"),
        ([], [PROFILE | {"groups": [{"accel:a": "b"}]}], "Cyborg's device profile 'gpu'.*asks for no device"),
    ],
)
def test_a_record_that_cannot_be_read_is_named(requests, profiles, reason):
    with pytest.raises(BadInput, match=reason):
        Cloud().take_over(*requests, profiles=profiles)


def test_bookings_do_not_stop_it_and_move_to_the_agents_devices():
    cloud = Cloud(device(FIRST, BUSY), device(SECOND, GPU))
    request = cloud.boot("a", FIRST)
    for name in ("one", "two"):  # Until the import, the free card counts twice.
        cloud.reserve(ask(gpu=GPU), 1, 2, name)
    cloud.close("cn1", 3, 4)
    cloud.take_over(request)
    cloud.repair_reservations()
    sound = [each for each in cloud.fleet.reservations.values() if not each.risk]
    assert [unit.provider for each in sound for unit in each.room.allocations] == [
        cloud.uuid(f"cn1_dev_{SECOND}")
    ]
    assert cloud.handles("a") == [FIRST]

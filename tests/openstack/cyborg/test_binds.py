"""Accelerator requests through what Nova does to a guest, with no server and no clock."""

from datetime import timedelta
from uuid import uuid4

import pytest

from slotwise import BadInput, InUse, Refused
from slotwise.ledger.agent_progress import record_progress
from slotwise.model.accelerators import BindTarget, DeviceProfile
from slotwise.model.orders import Outcome, Progress
from slotwise.model.placement import ConsumerWrite
from slotwise.openstack.cyborg.bodies import BindPatch
from slotwise.openstack.cyborg.commands import nova_events, profiles, requests
from slotwise.openstack.cyborg.commands.units import attach_handle_of
from slotwise.openstack.placement.commands import allocations
from slotwise.state.accelerator_requests import AcceleratorRequests
from slotwise.state.placement_lookups import provider_by_name
from slotwise.views.orders import orders_of
from tests.support.memory import GPU, NOW, Memory, device, host

HOUR = timedelta(hours=1)
ADMIN = requests.AcceleratorCaller("operators", sees_all=True, is_service=True)
CARD, ONE_GPU = "0000:3b:00.0", {"resources:PGPU": "1"}
SLICES = {"class": "CUSTOM_VGPU", "type": "4Q", "count": 4, "mdev_type": "nvidia-7"}


class Cloud(Memory):
    def __init__(self, *offers, managed=True, name=CARD):
        super().__init__(*(host(request, device(name, *offers), managed=managed) for request in ("a", "b")))
        self.card = name
        for request in ("a", "b"):
            self.agent(request)

    @property
    def clock(self):
        return requests.RequestClock(self.now, HOUR)

    @property
    def states(self):
        return sorted(request.state for request in self.fleet.accelerator_requests.values())

    def provider(self, name):
        on, _, of_type = name.partition(":")
        return provider_by_name(self.fleet, f"{on}_dev_{self.card}_{of_type}".rstrip("_")).uuid

    def allocate(self, *names, guest="vm", **classes):
        amounts = {self.provider(name): classes or {"PGPU": 1} for name in names}
        write = ConsumerWrite(guest, amounts, "lab", "u", "INSTANCE", None)
        self.enact(allocations.replace_allocations(self.fleet, [write], self.now))

    def create(self, group=ONE_GPU):
        profile = DeviceProfile("", "gpu", (group,), self.now)
        self.enact(change := requests.create(self.fleet, ADMIN.project, profile, uuid4(), self.clock))
        return list(change.accelerator_requests)

    def bind(self, name, group=ONE_GPU, guest="vm", on=None):
        uuids, target = self.create(group), BindTarget(on or name[0], self.provider(name), guest)
        self.enact(
            requests.patch(self.fleet, ADMIN, dict.fromkeys(uuids, BindPatch(target, None)), self.clock)
        )
        return self.fleet.accelerator_requests.with_uuids(uuids)

    def agent(self, name, result="done", reason=None):
        orders = orders_of(self.fleet, name)
        said = tuple(Outcome(*request.unit.key, request.goal, result, reason) for request in orders.orders)
        self.enact(record_progress(self.fleet, name, Progress(orders.version, said)))
        self.wait()

    def wait(self, hours=0):
        self.now += hours * HOUR
        self.enact(requests.advance(self.fleet, list(self.fleet.accelerator_requests), self.clock))


def test_a_bind_waits_for_the_agent_and_belongs_to_the_guests_project():
    (cloud := Cloud(GPU)).allocate("a")
    (request,) = cloud.bind("a")
    cloud.agent("a", "waiting")
    assert (cloud.states, nova_events.due_instances(cloud.fleet, NOW), request.project) == (
        ["BindStarted"],
        [],
        "lab",
    )
    cloud.agent("a")
    assert (cloud.states, nova_events.due_instances(cloud.fleet, NOW)) == (["Bound"], ["vm"])
    assert (cloud.events[-1].kind, cloud.events[-1].claim) == ("accelerator.bound", "vm")
    for _ in range(2):
        cloud.wait(1000)
    assert cloud.states == ["Bound"]


def test_each_request_gets_a_unit_of_its_own_and_only_from_its_guest():
    cloud = Cloud(SLICES, managed=False)
    cloud.allocate("a:4Q", guest="other", CUSTOM_VGPU=1)
    cloud.allocate("a:4Q", CUSTOM_VGPU=2)
    *bound, extra = cloud.bind("a:4Q", {"resources:CUSTOM_VGPU": "3"})
    held = [request["handle"]["uuid"] for request in cloud.show("vm", "lab")["replicas"][0]["assignments"]]
    assert [attach_handle_of(cloud.fleet, request).handle.uuid for request in bound] == held
    assert (extra.state, extra.slot) == ("BindFailed", None)


@pytest.mark.parametrize(
    ("offer", "name", "bind", "reason"),
    [
        (GPU, CARD, {"name": "b"}, "has no PGPU left"),
        (GPU, CARD, {"name": "a", "guest": "nobody"}, "has no PGPU left"),
        (GPU, CARD, {"name": "a", "group": {"resources:FPGA": "1"}}, "has no FPGA left"),
        (GPU, CARD, {"name": "a", "on": "b"}, "is on a, not on b"),
        (GPU, CARD, {"name": "a", "group": ONE_GPU | {"accel:bitstream_id": "aes"}}, "wants the image aes"),
        (GPU, "card", {"name": "a"}, "no agent has reported an address"),
        (GPU | {"handles": {"0": {"kind": "usb", "location": "1-2"}}}, CARD, {"name": "a"}, "gives neither"),
        (
            GPU | {"handles": {"0": {"kind": "pci", "address": CARD, "keep_driver": True}}},
            CARD,
            {"name": "a"},
            "must keep its driver",
        ),
    ],
)
def test_what_nova_could_not_attach_fails_and_says_why(offer, name, bind, reason):
    (cloud := Cloud(offer, managed=False, name=name)).allocate("a")
    (request,) = cloud.bind(**bind)
    assert (request.state, request.slot, bool(request.notice)) == ("BindFailed", None, True)
    assert reason in request.reason


@pytest.mark.parametrize(
    ("mode", "count", "state"),
    [("passthrough", 2, "BindFailed"), ("passthrough", 1, "Bound"), ("shared", 2, "Bound")],
)
def test_gpus_that_need_their_nvswitches_are_not_bound(mode, count, state):
    cloud, addresses = Cloud(GPU, managed=False), [CARD, "0000:3c:00.0"]
    gpus = (
        device(address, GPU, fabric_mode=mode, iommu_group=group) for group, address in enumerate(addresses)
    )
    cloud.report(host("a", *gpus))
    providers = (provider_by_name(cloud.fleet, f"a_dev_{address}") for address in addresses[:count])
    amounts = {provider.uuid: {"PGPU": 1} for provider in providers}
    write = ConsumerWrite("vm", amounts, "lab", "u", "INSTANCE", None)
    cloud.enact(allocations.replace_allocations(cloud.fleet, [write], cloud.now))
    (request,) = cloud.bind("a")
    assert (request.state, "FABRIC_MODE=1" in (request.reason or "")) == (state, state == "BindFailed")


def test_an_fpga_binds_if_it_was_allocated_with_the_wanted_image():
    (cloud := Cloud({"class": "FPGA", "type": "aes"}, managed=False)).allocate("a:aes", FPGA=1)
    cloud.bind("a:aes", {"resources:FPGA": "1", "accel:bitstream_id": "AES"})
    assert cloud.states == ["Bound"]


def test_a_failed_bind_leaves_nothing_once_nova_drops_the_allocation():
    (cloud := Cloud(GPU)).allocate("a")
    cloud.bind("a")
    cloud.agent("a", "failed", "jammed")
    for _ in range(2):
        cloud.wait(2)
    assert [request.reason for request in cloud.fleet.accelerator_requests.values()] == [f"{CARD}: jammed"]
    cloud.allocate()
    cloud.agent("a")
    cloud.wait(1)
    assert cloud.capacity({"needs": {"it": GPU}}) == 2
    assert vars(cloud.fleet.accelerator_requests) == vars(AcceleratorRequests())


@pytest.mark.parametrize("source", ["waiting", "failed"])
def test_an_evacuation_neither_waits_for_nor_fails_with_the_host_that_it_leaves(source):
    (cloud := Cloud(GPU)).allocate("a")
    cloud.agent("a", source)
    cloud.allocate("a", "b")
    cloud.bind("b")
    cloud.agent("b", "waiting")
    assert cloud.states == ["BindStarted"]
    cloud.agent("b")
    cloud.allocate("b")
    cloud.wait()
    (request,) = cloud.fleet.accelerator_requests.values()
    assert (request.state, request.expires_at, attach_handle_of(cloud.fleet, request).address) == (
        "Bound",
        None,
        CARD,
    )


@pytest.mark.parametrize("next_host", ["a", "b"])
def test_a_reschedule_replaces_what_the_failed_build_left(next_host):
    (cloud := Cloud(GPU, managed=False)).allocate("a")
    cloud.bind("a")
    with pytest.raises(BadInput, match="already has accelerator requests"):
        cloud.bind("a")
    cloud.allocate()
    cloud.now += timedelta(seconds=1)
    cloud.allocate(next_host)
    assert cloud.bind(next_host) == cloud.fleet.accelerator_requests.bound_to("vm")


def test_a_request_never_names_a_device_that_has_gone_to_another():
    (cloud := Cloud(GPU, managed=False)).allocate("a")
    (request,) = cloud.bind("a")
    cloud.allocate()
    cloud.allocate("a", guest="other")
    assert "no longer holds" in attach_handle_of(cloud.fleet, request)
    cloud.wait()
    cloud.wait(1)
    assert cloud.states == []


def test_a_request_outlasts_a_missing_device_a_lost_allocation_and_a_host_that_becomes_managed():
    (cloud := Cloud(GPU, managed=False)).allocate("a")
    (request,) = cloud.bind("a")
    cloud.report(host("a"))
    assert "is missing" in attach_handle_of(cloud.fleet, request)
    cloud.report(host("a", device(CARD, GPU)))
    cloud.allocate()
    cloud.wait()
    cloud.allocate("a")
    cloud.report(host("a", device(CARD, GPU), managed=True))
    cloud.wait(2)
    assert (cloud.states, attach_handle_of(cloud.fleet, request).address) == (["Bound"], CARD)


def test_unbound_requests_are_bounded_and_expire(monkeypatch):
    monkeypatch.setattr(requests, "UNBOUND_IN_A_PROJECT", 2)
    (cloud := Cloud(GPU)).create({"resources:PGPU": "2"})
    cloud.wait(0.9)
    with pytest.raises(Refused, match="2 unbound requests"):
        cloud.create()
    cloud.wait(0.1)
    assert cloud.create() == list(cloud.fleet.accelerator_requests)


def test_a_profile_stays_while_a_guest_uses_it():
    (cloud := Cloud(GPU)).allocate("a")
    cloud.enact(profiles.add(cloud.fleet, DeviceProfile("1", "gpu", (ONE_GPU,), NOW)))
    cloud.bind("a")
    with pytest.raises(InUse, match="Instance vm uses"):
        profiles.remove(cloud.fleet, ["gpu"])
    cloud.allocate()
    cloud.enact(profiles.remove(cloud.fleet, ["1"]))
    assert not cloud.fleet.device_profiles


def test_one_server_at_a_time_has_a_notice_and_another_takes_over_if_it_dies():
    (cloud := Cloud(GPU, managed=False)).allocate("a")
    cloud.bind("a")

    def at(seconds):
        return NOW + timedelta(seconds=seconds)

    def take(seconds):
        cloud.enact(change := nova_events.lease(cloud.fleet, "vm", at(seconds), 30))
        return list(change.accelerator_requests.values())

    first, early, second = take(0), take(29), take(30)
    assert (len(first), early, len(second)) == (1, [], 1)
    assert not nova_events.record_attempt(cloud.fleet, first, at(31), was_delivered=False)
    cloud.enact(nova_events.record_attempt(cloud.fleet, second, at(31), was_delivered=False))
    assert [nova_events.due_instances(cloud.fleet, at(seconds)) for seconds in (32, 33)] == [[], ["vm"]]
    cloud.enact(nova_events.record_attempt(cloud.fleet, take(3600), at(3600), was_delivered=False))
    assert nova_events.due_instances(cloud.fleet, at(10**6)) == []

"""The life of a claim on managed hosts, with agents that only say what a test tells them to."""

import random
from contextlib import suppress
from datetime import timedelta
from uuid import uuid4

import pytest
from msgspec.structs import replace

from slotwise import InUse, NoFit, Refused
from slotwise.ledger import adoption, agent_progress, hosts, maintenance
from slotwise.ledger.audit import audit_ledger
from slotwise.model.hosts import Adoption, Restoration
from slotwise.model.orders import Progress
from slotwise.model.placement import PlacementError
from slotwise.model.records.consumers import cells_of
from slotwise.model.records.registry import written
from slotwise.planning.fleet_export import build_fleet_export
from slotwise.state.placement_lookups import all_providers, provider_by_name
from slotwise.views.orders import orders_of
from slotwise.views.tenancies import current_tenancies, tenancies_before
from tests.support.generators import random_host, random_request
from tests.support.managed import Managed
from tests.support.memory import GPU, MIG, NOW, VF, Memory, ask, device, gpus, host, picked, vgpu

ONE = ask(g=GPU)
GANG = ONE | {"replicas": 2, "hosts": {"rules": [{"distinct": "host"}]}}


def test_a_gang_is_ready_once_every_host_is():
    memory = Managed(host("a", *gpus(1)), host("b", *gpus(1)))
    assert set(memory.claim(GANG, "job")["pending"]) == {"a", "b"}
    memory.say("a")
    memory.say("b", "waiting")
    assert (memory.show("job")["state"], memory.show("job")["pending"]) == ("granted", {"b": "gpu0: why"})
    memory.say("b")
    assert memory.show("job")["state"] == "ready"
    memory.say("b", "failed")
    assert (memory.show("job")["state"], len(picked(memory.show("job")))) == ("blocked", 2)


@pytest.mark.parametrize(("result", "state"), [("failed", "quarantined"), ("refused", "cleaning")])
def test_a_gang_is_rolled_back_whole(result, state):
    memory = Managed(host("a", *gpus(1), cpus=2), host("b", *gpus(1), cpus=2))
    memory.claim(GANG | {"needs": {"g": GPU, "c": {"class": "VCPU"}}}, "job")
    memory.say("a")
    memory.say("b", result)
    claim = memory.show("job")
    assert (claim["state"], claim["replicas"], claim["reason"]) == ("failed", [], "on b, gpu0: why")
    assert (memory.states("a"), memory.states("b")) == (["cleaning"], [state])
    assert [order.used for name in "ab" for order in memory.orders(name)] == [True, False]
    assert (memory.capacity(ONE), memory.capacity(ask(c={"class": "VCPU"}))) == (0, 8)


def test_placing_again_keeps_what_is_prepared():
    memory = Managed(host("a", *gpus(1)), host("b", *gpus(2)))
    memory.claim(GANG | {"replace": True}, "job")
    memory.say("a")
    prepared = memory.orders("a")
    memory.say("b", "failed")
    assert (memory.orders("a"), list(memory.show("job")["pending"])) == (prepared, ["b"])
    assert memory.states("b") == ["quarantined", "held"]
    memory.say("b")
    assert memory.show("job")["state"] == "ready"


def test_a_claim_is_placed_at_most_three_times():
    memory = Managed(host("a", *gpus(8)))
    memory.claim(ONE | {"replace": True}, "job")
    for _ in range(5):
        memory.say("a", "failed")
    assert (memory.show("job")["state"], memory.states("a").count("quarantined")) == ("failed", 3)


def test_only_an_overdue_claim_expires():
    memory = Managed(host("a", *gpus(2)))
    uuid = memory.claim(ONE | {"ready_within": "1m"}, "job")["uuid"]
    assert not agent_progress.roll_back_if_overdue(memory.fleet, uuid, NOW + timedelta(seconds=59))
    assert (
        agent_progress.roll_back_if_overdue(memory.fleet, uuid, NOW + timedelta(seconds=60))
        .consumers[uuid]
        .state
        == "failed"
    )
    memory.say("a")
    assert not agent_progress.roll_back_if_overdue(memory.fleet, uuid, NOW + timedelta(days=1))


def test_an_old_answer_moves_neither_the_next_tenant_nor_the_next_attempt():
    memory = Managed(host("a", *gpus(1)))
    memory.claim(ONE, "first")
    prepare = memory.orders("a")
    memory.release("first")
    clean = memory.orders("a")
    memory.say("a", orders=prepare)
    memory.say("a", "failed")
    memory.enact(maintenance.restore(memory.fleet, "a", Restoration("gpu0")))
    memory.say("a", "failed", clean)
    assert memory.states("a") == ["cleaning"]
    memory.say("a")
    memory.claim(ONE, "second")
    memory.say("a", orders=prepare)
    assert memory.show("second")["state"] == "granted"


def test_a_dirty_slice_blocks_only_what_it_covers():
    memory = Managed(host("a", device("gpu", GPU, *MIG)))
    memory.claim(ask(g=vgpu("3g")), "job")
    memory.release("job")
    assert [memory.capacity(request) for request in (ONE, ask(g=vgpu("3g")))] == [0, 1]
    assert provider_by_name(memory.fleet, "a_dev_gpu_3g").inventories["VGPU"][1] == 0  # reserved, not used


def test_a_host_whose_agent_is_gone_can_be_given_up():
    memory = Managed(host("a", *gpus(1)))
    memory.claim(ONE, "job")
    memory.release("job")
    memory.enact(agent_progress.mark_silent(memory.fleet, ["a"]))
    with pytest.raises(InUse, match="--skip-cleaning"):
        hosts.remove(memory.fleet, "a")
    with pytest.raises(Refused, match="no agent"):
        maintenance.restore(memory.fleet, "a", Restoration("gpu0"))
    memory.enact(maintenance.restore(memory.fleet, "a", Restoration("gpu0", skip_cleaning=True)))
    memory.enact(hosts.remove(memory.fleet, "a"))
    assert not memory.fleet.providers


def test_skipping_one_slot_spares_no_other_its_cleaning():
    memory = Managed(host("a", device("nic", VF | {"count": 2})))
    memory.claim(ask(v=VF | {"count": 2}), "job")
    memory.release("job")
    with pytest.raises(Refused, match="--slot"):
        maintenance.restore(memory.fleet, "a", Restoration("nic", True))
    memory.say("a", lambda order: "failed" if order.unit.slot else "waiting")
    memory.enact(maintenance.restore(memory.fleet, "a", Restoration("nic", True)))
    assert [order.goal for order in memory.orders("a")] == ["clean", "release"]


def test_a_silent_host_returns_only_on_a_report_against_todays_orders():
    memory = Managed(host("a", *gpus(1)))
    earlier = orders_of(memory.fleet, "a").version
    memory.enact(agent_progress.mark_silent(memory.fleet, ["a"]))
    assert not agent_progress.record_progress(memory.fleet, "a", Progress(earlier))
    memory.say("a")
    assert memory.capacity(ONE) == 1


def test_claims_from_before_the_agent_are_never_rolled_back():
    memory = Managed()
    memory.report(document := host("a", *gpus(1)))
    memory.claim(ONE, "job")
    memory.report(document | {"managed": True, "machine": "one"})
    assert [(order.unit.adopted, order.used) for order in memory.orders("a")] == [(True, True)]
    memory.say("a", "failed")
    assert (memory.show("job")["state"], picked(memory.show("job"))) == ("failed", [("a", "gpu0")])
    for stranger in (document, document | {"machine": "one"}):
        with pytest.raises(Refused, match="hosts cordon a"):
            memory.report(stranger)
    memory.cordon("a", "the agent goes")
    memory.report(document)
    memory.uncordon("a")
    assert memory.show("job")["state"] == "granted"
    memory.release("job")
    assert memory.capacity(ONE) == 1


def test_through_placement_a_unit_moves_within_a_project_and_is_cleaned_between_two():
    memory = Managed(host("a", *gpus(1)))
    memory.place(("vm", "p", "a_dev_gpu0"))
    memory.say("a", "failed")
    assert (memory.fleet.consumers["vm"].state, memory.states("a")) == ("failed", ["held"])
    (before,) = memory.orders("a")
    memory.place(("vm", "p"), ("migration", "p", "a_dev_gpu0"))
    assert memory.orders("a") == (replace(before, unit=replace(before.unit, claim="migration")),)
    with pytest.raises(PlacementError, match="exceed the capacity"):
        memory.place(("migration", "p"), ("theirs", "q", "a_dev_gpu0"))


@pytest.mark.parametrize(("name", "left"), [(None, (0, 0)), ("gpu0", (1, 4))])
def test_a_cordon_survives_reports_and_binds_placement_too(name, left):
    memory = Managed(document := host("a", *gpus(2), cpus=2))
    memory.cordon("a", "fan", device=name)
    memory.report(document | {"attributes": {"rack": "r"}})
    capacities = [
        sum(
            own.capacity - used
            for node in all_providers(memory.fleet)
            for c, (own, used) in node.inventories.items()
            if c == wanted
        )
        for wanted in ("PGPU", "VCPU")
    ]
    assert (memory.capacity(ONE), memory.capacity(ask(c={"class": "VCPU"}))) == left == tuple(capacities)
    with pytest.raises(NoFit, match="cordoned: fan"):
        memory.claim(ask(g=GPU | {"count": 2}))


@pytest.mark.parametrize(
    ("card", "containers", "words"),
    [
        (device("d", GPU) | {"fault": "fell off the bus"}, 0, "unhealthy: fell off"),
        (device("d", GPU | {"barred": "it is the console"}), 0, "it is the console"),
        (device("d", GPU | {"not_for_vm": "the IOMMU is off"}), 1, "only a container .* the IOMMU is off"),
    ],
)
def test_a_refusal_names_the_blocker(card, containers, words):
    memory = Memory(host("a", card))
    with pytest.raises(NoFit, match=words):
        memory.claim(ONE)
    assert memory.capacity(ONE | {"attach": "container"}) == containers
    memory.report(host("b", device("d", GPU)))  # alike in all else
    assert memory.capacity(ONE) == 1


def test_adoption_keeps_a_group_together_and_never_overlaps():
    busy = GPU | {"occupied": [0]}
    memory = Managed(
        host(
            "a",
            *(device(name, busy, iommu_group=1) for name in ("g0", "g1")),
            device("nic", {"class": "PCI_DEVICE"}, VF | {"count": 4, "occupied": [1, 3]}),
            device("odd", *(offer | {"count": 1, "occupied": [0]} for offer in (vgpu("s"), vgpu("l")))),
        )
    )
    for _ in range(2):
        memory.enact(adoption.adopt(memory.fleet, "a", "default", Adoption(), uuid4(), NOW))
    assert {name: len(own.allocations) for (_, name), own in memory.fleet.claims.items()} == {
        "a-g0-0": 2,
        "a-nic-1": 1,
        "a-nic-3": 1,
        "a-odd-0": 1,
    }
    assert not memory.fleet.ready_deadlines


@pytest.mark.parametrize("seed", range(25))
def test_any_history_leaves_a_sound_ledger_and_can_be_rewound(seed):
    rng = random.Random(seed)
    memory, pasts = Managed(*(random_host(rng, name) for name in "ab")), []
    fleet = memory.fleet
    for _ in range(60):
        roll, name = rng.random(), rng.choice("ab")
        with suppress(Refused):
            if roll < 0.3:
                memory.claim(random_request(rng) | {"replace": rng.random() < 0.6})
            elif roll < 0.45 and fleet.claims:
                memory.release(rng.choice(list(fleet.claims))[1])
            elif roll < 0.5:
                memory.report(random_host(rng, name) | {"managed": rng.random() < 0.8})
            elif roll < 0.55 and fleet.ready_deadlines:
                memory.enact(
                    agent_progress.roll_back_if_overdue(
                        fleet, rng.choice(list(fleet.ready_deadlines)), NOW + timedelta(days=1)
                    )
                )
            elif roll < 0.7:
                card = rng.choice(fleet.hosts[name].devices).provider.device
                memory.enact(maintenance.restore(fleet, name, Restoration(card, rng.random() < 0.5)))
            else:
                memory.say(name, lambda _: rng.choice(["done"] * 6 + ["waiting", "refused", "failed"]))
        records = build_fleet_export(fleet).as_change()
        assert audit_ledger(0, records, set(cells_of(written(records.consumers))), fleet).faults == ()
        pasts.append((len(memory.events), tenancies_before(current_tenancies(fleet, "a"), ())))
    for count, held in pasts:
        assert (
            tenancies_before(
                current_tenancies(fleet, "a"), [event for event in memory.events[count:] if event.host == "a"]
            )
            == held
        )

"""Which fit is chosen, and what is learnt from the claims in the ledger."""

import random
from collections import Counter
from contextlib import suppress
from itertools import product
from uuid import UUID

import pytest
from msgspec.structs import replace

from benchmarks import fleets
from slotwise import NoFit
from slotwise.ledger.claims import commit
from slotwise.ledger.hosts import remove
from slotwise.ledger.scheduling import make_solve
from slotwise.model.claim_changes import Batch
from slotwise.planning.fleet_export import build_fleet_export
from slotwise.scheduler.ranking import HostRanking
from slotwise.state.index.bitmaps import QuantityBitmaps
from tests.support.memory import GPU, MIG, VF, Memory, as_request, ask, device, gpus, host, picked, vgpu

TYPED = [GPU, vgpu("small", 4), vgpu("large", 2)]
PERCENT = {"class": "CUSTOM_PERCENT", "count": 100}
SAME_NUMA = {"same": "numa"}
SPREAD = ask(g=GPU) | {"policy": "spread"}


def times(count, need):
    return need | {"count": count}


def cpus(count):
    return {"class": "VCPU", "count": count}


def on(name, request):
    return request | {"hosts": {"where": {"host": name}}}


def pin(name, on=None):
    return ask(g=GPU | {"where": {"device": name}}) | ({"hosts": {"where": {"host": on}}} if on else {})


def percent(count):
    return ask({"same": "device"}, g=times(count, PERCENT))


def host_of(claim):
    return claim["replicas"][0]["host"]


class TestWithNothingLearnt:
    def test_used_hosts_fill_first(self):
        memory = Memory(*(host(f"h{i}", *gpus(4)) for i in range(20)))
        memory.claim(pin("gpu0", on="h17"))
        assert {name for _ in range(3) for name, _ in picked(memory.claim(ask(g=GPU)))} == {"h17"}

    def test_used_cards_fill_first(self):
        memory = Memory(*(host(f"h{i}", *gpus(2, *TYPED)) for i in range(20)))
        memory.claim(pin("gpu0", on="h3"))
        memory.claim(
            ask(v=vgpu("small") | {"where": {"device": "gpu1"}}) | {"hosts": {"where": {"host": "h12"}}}
        )
        assert picked(memory.claim(ask(v=vgpu("small", 3)))) == [("h12", "gpu1")] * 3

    def test_numa_nodes_stay_whole(self):
        memory = Memory(host("h", *gpus(8)))
        memory.claim(pin("gpu7"))
        for _ in range(3):
            memory.claim(ask(g=GPU))
        assert memory.capacity(ask(SAME_NUMA, g=times(4, GPU))) == 1

    def test_a_single_device_goes_to_another_host_before_it_breaks_into_a_node(self):
        devices = [device(f"gpu{i}", GPU, numa=min(i, 1)) for i in range(3)]
        memory = Memory(host("a", *devices), host("b", *devices))
        for _ in range(2):
            memory.claim(ask(g=GPU))
        assert memory.capacity(ask(SAME_NUMA, g=times(2, GPU))) == 2

    def test_among_many_models_the_scarcest_still_go_last(self):
        rare = [host(f"h{i}", *gpus(1, model=f"rare{i}")) for i in range(40)]
        assert host_of(Memory(*rare, host("plain", *gpus(8))).claim(ask(g=GPU))) == "plain"

    def test_mig_positions_stay_whole(self):
        memory = Memory(host("h", device("a", *MIG)))
        for of_type in ("1g", "2g", "4g"):
            memory.claim(ask(v=vgpu(of_type)))
        assert memory.capacity(ask(v={"class": "VGPU"})) == 0

    def test_any_type_means_the_smallest(self):
        claim = Memory(host("h", device("a", *reversed(MIG)))).claim(ask(v={"class": "VGPU"}))
        assert claim["replicas"][0]["assignments"][0]["type"] == "1g"

    def test_scarce_devices_are_spared(self):
        mixed = host("mixed", device("a-rare", GPU, traits=["CUSTOM_H100"]), device("b-plain", GPU))
        memory = Memory(host("a", *gpus(2, traits=["CUSTOM_H100"])), mixed, host("z", *gpus(8)))
        for _ in range(9):
            memory.claim(ask(g=GPU))
        assert memory.capacity(ask(g=GPU | {"traits": ["CUSTOM_H100"]})) == 3

    def test_cores_beside_devices_are_spared(self):
        memory = Memory(host("a", device("gpu", GPU, numa=0), cpus=8), host("b", cpus=8))
        places = [memory.claim(ask(c=cpus(8)))["replicas"][0] for _ in range(3)]
        assert sorted((p["host"], p["assignments"][0]["numa"]) for p in places) == [
            ("a", 1),
            ("b", 0),
            ("b", 1),
        ]

    def test_cores_come_from_beside_the_claims_own_device(self):
        claim = Memory(host("h", device("gpu", GPU, numa=1), cpus=8)).claim(ask(g=GPU, c=cpus(4)))
        assert [assignment["numa"] for assignment in claim["replicas"][0]["assignments"]] == [1, 1]


class TestLearning:
    @pytest.mark.parametrize("apart", [True, False], ids=["between hosts", "on one host"])
    @pytest.mark.parametrize(("common", "chosen"), [(30, "gpu0"), (50, "gpu1")])
    def test_a_share_leaves_a_hole_that_common_requests_fill(self, apart, common, chosen):
        cards = gpus(2, PERCENT)
        others = [host(card["id"], card) for card in cards] if apart else [host("both", *cards)]
        memory = Memory(host("past", *gpus(20, PERCENT, serves="past")), *others)
        for _ in range(20 * (100 // common)):
            memory.claim(on("past", percent(common)))
        for name, held in (("gpu0", 50), ("gpu1", 30)):
            memory.claim(ask({"same": "device"}, g=times(held, PERCENT) | {"where": {"device": name}}))
        assert set(picked(memory.claim(percent(20)))) == {(chosen if apart else "both", chosen)}

    @pytest.mark.parametrize(("cores", "chosen"), [(2, "poor"), (14, "rich")])
    def test_cores_are_left_for_the_devices_that_stay_free(self, cores, chosen):
        sizes = {"past": 16, "even": 16, "poor": 8, "rich": 32}
        memory = Memory(*(host(name, *gpus(4), cpus=cores) for name, cores in sizes.items()))
        for _ in range(4):
            memory.claim(on("past", ask(g=GPU, c=cpus(8))))
        assert host_of(memory.claim(ask(g=GPU, c=cpus(cores)))) == chosen

    def test_work_without_a_device_takes_cores_that_no_device_needs(self):
        memory = Memory(
            host("past", *gpus(2), cpus=8), host("a", *gpus(2), cpus=8), host("b", *gpus(4), cpus=32)
        )
        for _ in range(2):
            memory.claim(on("past", ask(g=GPU, c=cpus(8))))
        assert host_of(memory.claim(ask(c=cpus(8)))) == "b"

    @pytest.mark.parametrize(("wanted", "other"), ["ab", "ba"])
    def test_a_model_that_is_asked_for_by_name_goes_last(self, wanted, other):
        memory = Memory(*(host(name, *gpus(4, model=name)) for name in "ab"))
        memory.claim(ask(g=GPU | {"where": {"model": wanted}}), "choosy")
        assert host_of(memory.claim(ask(g=GPU), "easy")) == other

    def test_it_is_forgotten_with_the_claims(self):
        memory = Memory(host("h", *gpus(4), cpus=8))
        memory.claim(ask(g=GPU, c=cpus(2)), "vm")
        assert memory.fleet.hosts.forecast.usual_pool_amounts("PGPU") == {"VCPU": 2}
        memory.release("vm")
        assert memory.fleet.hosts.workload.rounded == {}


def busy(rng, hosts=24):
    memory = Memory()
    memory.fleet.apply(fleets.records(hosts, 0.3, empty=0.5))
    for _ in range(30):
        memory.claim(fleets.request(rng))
        memory.release(rng.choice(memory.fleet.claims.keys())[1])
    return memory


@pytest.mark.parametrize("policy", ["pack", "spread"])
def test_a_server_that_loaded_the_ledger_in_another_order_decides_the_same(policy):
    running, restarted = busy(rng := random.Random(1)), Memory()
    stored = build_fleet_export(running.fleet).as_change()
    restarted.fleet.apply(
        replace(
            stored,
            providers=dict(reversed(stored.providers.items())),
            consumers=dict(reversed(stored.consumers.items())),
        )
    )
    outcomes = set()
    for number in range(80):
        request = (fleets.hopeless if number % 8 == 0 else fleets.request)(rng)
        request |= {"policy": policy, "replicas": rng.choice([1, 1, 3])}
        answers = []
        for memory in (running, restarted):
            try:
                answers.append(memory.claim(request, f"new-{number}")["replicas"])
            except NoFit as refusal:
                answers.append(refusal.detail)
        assert answers[0] == answers[1]
        outcomes.add(type(answers[0]))
    assert outcomes == {list, str}


def test_a_host_that_has_gone_leaves_no_mark_on_decisions():
    def without_nodes(name, cards):
        return {"name": name, "devices": [device(f"gpu{i}", *TYPED) for i in range(cards)]}

    stay = without_nodes("a", 7), without_nodes("b", 2)
    running, restarted = Memory(host("gone", *gpus(2)), *stay), Memory(*stay)
    running.enact(remove(running.fleet, "gone"))
    for memory, card in product((running, restarted), range(6)):
        memory.claim(on("a", ask(v=vgpu("small") | {"where": {"device": f"gpu{card}"}})))
    assert picked(running.claim(ask(g=GPU))) == picked(restarted.claim(ask(g=GPU)))


@pytest.mark.parametrize("changed", [0, 1])
def test_an_index_and_its_copy_change_apart(changed):
    def seen(index):
        hosts = [index.get(name) for name in ("a", "b", "c")], list(index.in_order(index.all_hosts))
        return hosts, index.quantities.digits(("PGPU", None, "host")), index.forecast.models.device_counts

    def fresh():
        return Memory(host("a", *gpus(2)), host("b", *gpus(3))).fleet.hosts

    both = [first := fresh(), first.copy()]
    both[changed].put(Memory(host("a", *gpus(1, *TYPED))).fleet.hosts["a"])
    both[changed].remove("b")
    both[changed].put(Memory(host("c", *gpus(4))).fleet.hosts["c"])
    assert seen(both[1 - changed]) == seen(fresh()) != seen(both[changed])


def test_every_host_is_ranked_once():
    index = busy(rng := random.Random(2)).fleet.hosts
    for _ in range(50):
        hosts = rng.getrandbits(24)
        request = as_request(fleets.request(rng) | {"policy": rng.choice(["pack", "spread"])})
        assert sorted(map(index.mask_of_host, HostRanking(index, request).walk(hosts))) == list(
            map(index.mask_of_host, index.walk(hosts))
        )


def spread_over(*cards):
    return Memory(*(host(f"h{number}", *gpus(count)) for number, count in enumerate(cards)))


def on_each_host(memory, name):
    counts = Counter(host_name for host_name, _ in picked(memory.show(name)))
    return [counts[host_name] for host_name in memory.fleet.host_names]


@pytest.mark.parametrize(
    ("cards", "expected"),
    [
        ([8, 8, 8, 8], [2, 1, 1, 1]),
        ([8, 8, 1, 1], [3, 3, 1, 1]),
        ([2, 4, 16], [2, 4, 11]),
        ([2, 4, 8], [0, 1, 1]),
    ],
)
def test_spreading_gives_each_host_as_few_as_will_do(cards, expected):
    memory = spread_over(*cards)
    memory.claim(SPREAD | {"replicas": sum(expected)}, "it")
    assert on_each_host(memory, "it") == expected


@pytest.mark.parametrize(
    ("sizes", "expected"),
    [
        ([1, 2, 3], [1, 1, 1]),
        ([1, 3], [1, 1, 1]),
        ([4, 6], [2, 2, 2]),
        ([5, 14], [8, 4, 2]),
        ([9, 3], [1, 1, 1]),
    ],
)
def test_a_spread_claim_stays_even_when_it_is_resized(sizes, expected):
    memory = spread_over(16, 4, 2)
    memory.claim(SPREAD | {"replicas": sizes[0]}, "it")
    for size in sizes[1:]:
        memory.resize("it", size)
    assert on_each_host(memory, "it") == expected


def test_a_spread_claim_grows_on_the_host_that_has_fewest_of_it():
    memory = spread_over(16)
    memory.claim(SPREAD | {"replicas": 6}, "it")
    memory.report(host("h1", *gpus(8)))
    for size, expected in ((11, [6, 5]), (14, [7, 7]), (24, [16, 8])):
        memory.resize("it", size)
        assert on_each_host(memory, "it") == expected


def test_equal_claims_of_one_batch_are_each_spread():
    memory = spread_over(8, 8)
    batch = Batch(dict.fromkeys("ab", as_request(SPREAD | {"replicas": 2})))
    memory.enact(commit(memory.fleet, "default", batch, UUID(int=1), memory.now, make_solve()))
    assert on_each_host(memory, "a") == on_each_host(memory, "b") == [1, 1]


@pytest.mark.parametrize("order", ["gcn", "cgn", "ngc"])
def test_spreading_goes_by_the_device_wherever_the_request_lists_it(order):
    def with_nic(name, cards, cores, vfs):
        return host(name, *gpus(cards), device("nic", times(vfs, VF)), cpus=cores)

    memory = Memory(with_nic("cards", 8, 8, 8), with_nic("cores", 2, 64, 8), with_nic("vfs", 2, 8, 64))
    needs = {"g": GPU, "c": cpus(2), "n": VF}
    assert (
        host_of(
            memory.claim({"needs": {need_name: needs[need_name] for need_name in order}, "policy": "spread"})
        )
        == "cards"
    )


def test_packing_leaves_more_whole_hosts_than_spreading():
    left = {}
    for policy in ("pack", "spread"):
        memory, rng = Memory(*fleets.hosts(12)), random.Random(3)
        for _ in range(40):
            with suppress(NoFit):
                memory.claim(fleets.request(rng) | {"policy": policy})
        left[policy] = memory.capacity(ask(g=times(8, GPU)))
    assert left["pack"] >= left["spread"] + 3


@pytest.mark.parametrize("seed", range(20))
def test_a_whole_fleet_is_compared_with_a_line_to_within_its_rounding(seed):
    rng, quantities = random.Random(seed), QuantityBitmaps()
    rate = 10 ** rng.uniform(-2, 5)
    base = rng.choice([0, rate * rng.uniform(0, 50)])
    rooms = [rng.randint(0, 128) for _ in range(200)]
    amounts = [round((base + rate * room) * rng.uniform(0.5, 1.5)) for room in rooms]
    for position, pair in enumerate(zip(amounts, rooms, strict=True)):
        for key, number in zip(("amount", "room"), pair, strict=True):
            quantities.flip([(key, number)], 1 << position)
    below = quantities.below("amount", base, rate, "room", 2**200 - 1)
    for position, (amount, room) in enumerate(zip(amounts, rooms, strict=True)):
        line = base + rate * room
        if abs(amount - line) > (line + 4 * rate) / 16:
            assert below >> position & 1 == (amount < line)

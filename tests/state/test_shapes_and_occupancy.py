"""Hosts and devices share a shape or an occupancy exactly when nothing that it stands for differs."""

import random

import pytest

from slotwise.state.host import build_host_state
from slotwise.state.host_shape import attributes_beyond_shape
from tests.support.generators import chained_host, host_with_cores, host_with_partitions, random_host
from tests.support.memory import GPU, MIG, Memory, as_request, ask, device, host, vgpu

DIFFERENCES = [
    {"offers": [vgpu("other", 2)]},
    {"traits": ["CUSTOM_NEW"]},
    {"numa": None},
    {"attributes": {"product": "L4"}},
]


def two_cards(name, *, switches="ab", offer=GPU, **attributes):
    cards = (
        device(f"{name}-gpu{index}", offer, pcie_switch=name + switch, serial=f"{name}{index}", **attributes)
        for index, switch in enumerate(switches)
    )
    return host(name, *cards, cpus=8)


def test_names_serial_numbers_and_claims_leave_a_shape_the_same():
    memory = Memory(two_cards("a"), two_cards("b"))
    memory.claim(ask(g=GPU))
    assert memory.fleet.hosts["a"].shape is memory.fleet.hosts["b"].shape


@pytest.mark.parametrize(
    "difference",
    [
        {"switches": "aa"},
        {"offer": vgpu("small", 2)},
        {"offer": GPU | {"not_for_vm": "no IOMMU"}},
        {"numa": 1},
        {"traits": ["CUSTOM_FAST"]},
        {"product": "L4"},
        {"iommu_group": "7"},
    ],
    ids=str,
)
def test_what_most_requests_can_see_makes_another_shape(difference):
    hosts = Memory(two_cards("a"), two_cards("b", **difference)).fleet.hosts
    assert hosts["a"].shape is not hosts["b"].shape


def test_a_request_that_names_another_attribute_refines_the_shape():
    hosts = Memory(two_cards("a", fan="x"), two_cards("b", fan="x"), two_cards("c", fan="y")).fleet.hosts
    request = as_request(ask({"same": "fan"}, {"same": "pcie_switch"}, g=GPU | {"where": {"model": "L4"}}))
    assert attributes_beyond_shape([request]) == ["fan"]
    first, second, third = (hosts[name].shape_with(["fan"]) for name in "abc")
    assert first is second and second is not third


def test_devices_that_are_used_alike_share_an_occupancy_whatever_the_order_of_their_holdings():
    memory = Memory(host("a", device("gpu", *MIG)))
    idle = memory.fleet.hosts["a"].devices[0]
    memory.claim(ask(g=vgpu("3g")))
    memory.claim(ask(g=vgpu("1g")))
    used = memory.fleet.hosts["a"].devices[0]
    assert used.occupancy.free == (3, 1, 0, 0)  # The 3g covers cells 4 to 7, and the 1g one of the rest.
    assert idle.with_holdings(used.holdings[::-1]).occupancy is used.occupancy
    assert used.with_holdings(()).occupancy is idle.occupancy


def test_a_part_of_a_host_has_the_shape_of_a_host_that_has_only_that_part():
    first, second = device("a", GPU, numa=0), device("b", *MIG, numa=1)
    hosts = Memory(host("both", first, second, cpus=8), host("second", second)).fleet.hosts
    part = hosts["both"].restricted_to((), hosts["both"].devices[1:])
    assert part.shape is hosts["second"].shape
    assert part.free == (7, 3, 2, 1)


@pytest.mark.parametrize("generate", [random_host, chained_host, host_with_cores, host_with_partitions])
def test_a_host_is_built_the_same_beside_a_similar_one(generate):
    for seed in range(60):
        original, variant = (generate(random.Random(seed), name) for name in "ab")
        rng = random.Random(seed)
        for changed in rng.sample(variant["devices"], min(seed % 2, len(variant["devices"]))):
            changed.update(rng.choice(DIFFERENCES))
        hosts = Memory(original, variant).fleet.hosts
        providers = hosts["b"].providers.values()
        assert build_host_state(providers, similar=hosts["a"]) == build_host_state(providers)

"""What is allocated through Placement gets whole cores, and keeps to Fabric Manager's partitions."""

import pytest

from slotwise import OverQuota
from slotwise.model.placement import ConsumerWrite, PlacementError
from slotwise.model.provider_trees import provider_uuid
from slotwise.openstack.placement.candidates.query import CandidateQuery, RequestGroup
from slotwise.openstack.placement.candidates.search import find_candidates
from slotwise.openstack.placement.commands.allocations import replace_allocations
from slotwise.state.placement_lookups import provider_by_uuid
from tests.solver.test_fabric_partitions import SCRAMBLED
from tests.support.memory import NOW, Memory, ask, hgx, host, pcpu, threads, with_cores
from tests.support.placement import ident

NODE = provider_uuid("h_numa_0")


def write(memory, **amounts_by_consumer):
    writes = [
        ConsumerWrite(ident(name), amounts, "default", "u", None, None)
        for name, amounts in amounts_by_consumer.items()
    ]
    memory.enact(replace_allocations(memory.fleet, writes, NOW))


def on_node(count):
    return {NODE: {"PCPU": count}}


def whole(*numbers):
    return {provider_uuid(f"h_dev_gpu{number}"): {"PGPU": 1} for number in numbers}


def stock(memory):
    inventory, used = provider_by_uuid(memory.fleet, NODE).inventories["PCPU"]
    return inventory.total, inventory.reserved, used


def test_an_amount_gets_whole_cores_and_their_spare_thread_is_reserved():
    memory = Memory(with_cores(host("h"), [2] * 4))
    memory.claim(ask(cpu=pcpu(1)))
    write(memory, guest=on_node(3))
    assert threads(memory.show(ident("guest"))) == [[2, 3, 4, 5]]
    assert stock(memory) == (8, 1, 5)
    with pytest.raises(PlacementError, match="exceed the capacity"):
        write(memory, one=on_node(1), two=on_node(1))
    assert threads(memory.claim(ask(cpu=pcpu(2)))) == [[6, 7]]
    write(memory, guest=on_node(4))
    assert stock(memory) == (8, 0, 8)


def test_a_node_that_is_held_but_no_longer_reported_gives_nothing():
    memory = Memory(with_cores(host("h"), [2] * 4))
    write(memory, guest=on_node(2))
    memory.report({"name": "h"})
    with pytest.raises(PlacementError, match="exceed the capacity"):
        write(memory, other=on_node(2))


def test_a_quota_counts_the_whole_cores():
    memory = Memory(with_cores(host("h"), [2] * 4))
    memory.limit({"PCPU": 3})
    with pytest.raises(OverQuota, match="this takes 4"):
        write(memory, guest=on_node(3))


def test_cores_stay_through_a_rewrite_and_pass_to_a_migration():
    memory = Memory(with_cores(host("h"), [2] * 4))
    memory.claim(ask(cpu=pcpu(2)), "first")
    write(memory, guest=on_node(2))
    memory.release("first")
    write(memory, guest=on_node(2))
    assert threads(memory.show(ident("guest"))) == [[2, 3]]
    write(memory, guest=on_node(4), migration=on_node(2))
    assert [threads(memory.show(ident(name))) for name in ("migration", "guest")] == [
        [[2, 3]],
        [[0, 1, 4, 5]],
    ]


def test_whole_gpus_must_be_a_partition():
    memory = Memory(hgx("h"))
    write(memory, pair=whole(0, 1), single=whole(2))
    for amounts in ({"other": whole(3, 4)}, {"pair": whole(0, 1, 3)}):
        with pytest.raises(PlacementError, match="not one partition of Fabric Manager"):
            write(memory, **amounts)
    memory.report(hgx("h", SCRAMBLED))
    write(memory, pair={}, migration=whole(0, 1))
    assert len(memory.fleet.consumers[ident("migration")].allocations) == 2


def test_the_candidates_are_just_the_free_partitions():
    memory = Memory(hgx("h", SCRAMBLED), hgx("other"))
    write(memory, single=whole(0))
    query = CandidateQuery({suffix: RequestGroup((("PGPU", 1),)) for suffix in ("_a", "_b")})
    found = find_candidates(memory.fleet.hosts, query, 100, 10**6).candidates
    pairs = {tuple(sorted(memory.fleet.providers[uuid].name for uuid in each.amounts)) for each in found}
    assert pairs == {
        *((f"h_dev_gpu{first}", f"h_dev_gpu{first + 4}") for first in (1, 2, 3)),
        *((f"other_dev_gpu{first}", f"other_dev_gpu{first + 1}") for first in (0, 2, 4, 6)),
    }

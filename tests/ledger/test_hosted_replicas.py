"""What a host is told of a replica."""

import pytest

from slotwise import NotFound
from slotwise.ledger.hosted_replicas import find_replica
from tests.support.managed import Managed
from tests.support.memory import gpus, host


def test_each_host_of_an_allocation_through_placement_finds_the_replica_that_the_claim_shows():
    memory = Managed(host("a", *gpus(1)), host("b", *gpus(1)))
    memory.place(("guest", "default", "a_dev_gpu0", "b_dev_gpu0"))
    replicas = memory.show("guest")["replicas"]
    assert len(replicas) == 2
    for replica in replicas:
        _, (unit,) = find_replica(memory.fleet, replica["host"], "guest", replica["id"])
        assert memory.fleet.host_name(unit.provider) == replica["host"]
        with pytest.raises(NotFound):
            find_replica(memory.fleet, replica["host"], "guest", 1 - replica["id"])

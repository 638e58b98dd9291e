"""The audit, moves and adoption allow for whole cores, and for Fabric Manager's partitions."""

from datetime import timedelta
from uuid import uuid4

import pytest

from slotwise.ledger import moves
from slotwise.ledger.adoption import adopt
from slotwise.ledger.audit import audit_ledger
from slotwise.ledger.leases import end_if_due
from slotwise.ledger.scheduling import make_solve
from slotwise.model.claim_changes import Move
from slotwise.model.hosts import Adoption
from slotwise.model.records.consumers import cells_of
from slotwise.model.records.registry import Change
from tests.support.memory import GPU, NOW, Memory, ask, gpus, hgx, host, pcpu, threads, with_cores


def test_a_need_that_was_rounded_up_passes_the_audit_and_keeps_its_conditions_in_a_move():
    memory = Memory(with_cores(host("a"), [2, 2], [2, 2]))
    memory.claim(ask(cpu=pcpu(3) | {"where": {"numa": 1}}), "vm")
    memory.report(with_cores(host("b"), [1] * 4, [1] * 4))
    fleet = memory.fleet
    memory.enact(moves.start(fleet, fleet.claims["default", "vm"], Move(), make_solve()))
    memory.enact(moves.finish(fleet.claims["default", "vm"], confirm=True))
    assert threads(memory.show("vm")) == [[4, 5, 6, 7]]
    stored = Change(providers=dict(fleet.providers), consumers=dict(fleet.consumers))
    assert not audit_ledger(1, stored, set(cells_of(fleet.consumers.values()))).faults


def test_a_running_vm_is_adopted_even_if_its_gpus_are_no_partition():
    board = hgx("h")
    for gpu in board["devices"][:4]:
        gpu["offers"] = [GPU | {"occupied": [0]}]
    fleet = Memory(board).fleet
    assert adopt(fleet, "h", "default", Adoption("vm", ("gpu1", "gpu2")), uuid4(), NOW).consumers


@pytest.mark.parametrize(("need", "is_released"), [(pcpu(2), False), (GPU, True)])
def test_the_end_of_a_lease_frees_no_cores_on_which_a_vm_may_still_run(need, is_released):
    memory = Memory(with_cores(host("h", *gpus(1), managed=True), [2, 2]))
    memory.claim(ask(it=need) | {"lease": 60}, "vm")
    uuid = memory.fleet.claims["default", "vm"].uuid
    memory.enact(end_if_due(memory.fleet, uuid, NOW + timedelta(days=1)))
    assert (uuid not in memory.fleet.consumers) == is_released

"""The audit, moves and adoption allow for whole cores, and for Fabric Manager's partitions."""

from uuid import uuid4

import pytest

from slotwise import BadInput
from slotwise.ledger import moves
from slotwise.ledger.adoption import adopt
from slotwise.ledger.audit import audit_ledger
from slotwise.ledger.scheduling import make_solve
from slotwise.model.claim_changes import Move
from slotwise.model.hosts import Adoption
from slotwise.model.records.consumers import cells_of
from slotwise.model.records.registry import Change
from tests.support.memory import GPU, NOW, Memory, ask, hgx, host, pcpu, threads, with_cores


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


def test_only_one_partition_is_adopted_as_one_vm():
    board = hgx("h")
    for gpu in board["devices"][:4]:
        gpu["offers"] = [GPU | {"occupied": [0]}]
    fleet = Memory(board).fleet
    assert adopt(fleet, "h", "default", Adoption("vm", ("gpu0", "gpu1")), uuid4(), NOW).consumers
    with pytest.raises(BadInput, match="one partition of Fabric Manager"):
        adopt(fleet, "h", "default", Adoption("vm", ("gpu1", "gpu2")), uuid4(), NOW)

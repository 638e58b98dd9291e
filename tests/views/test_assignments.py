"""A gang's replicas are described as each would be by itself, and as the change left them."""

import pytest

from slotwise.views.assignments import GangAssignments, assignments_of
from slotwise.views.documents import claim_outline, claim_view
from tests.support.memory import GPU, VF, Memory, ask, device, host, vgpu

CARD = "0000:3b:00.0"
OFFERS = {
    "whole": GPU,
    "mdev": {"class": "VGPU", "type": "4Q", "count": 2},
    "counted": VF | {"count": 2},
}
NEEDS = {"whole": GPU, "mdev": vgpu("4Q"), "counted": VF}


def fleet_with_gang(sort, attach="vm"):
    """Two hosts are alike, and each other one differs from them in one thing."""
    offer, handle = OFFERS[sort], {"kind": "pci", "address": "0000:3b:00.4", "prepared": True}
    cards = {
        "plain": device(CARD, offer, numa=0),
        "twin": device(CARD, offer, numa=0),
        "on-another-node": device(CARD, offer, numa=1),
        "at-another-address": device("0000:5e:00.0", offer, numa=0),
        "with-a-handle": device(CARD, offer | {"handles": {"0": handle}}, numa=0),
        "emptied": device(CARD, offer, numa=0),
    }
    memory = Memory(*(host(name, card) for name, card in cards.items()))
    replicas = len(cards) * offer.get("count", 1)
    memory.claim(ask(unit=NEEDS[sort]) | {"replicas": replicas, "attach": attach}, "gang")
    return memory


@pytest.mark.parametrize("attach", ["vm", "container"])
@pytest.mark.parametrize("sort", OFFERS)
def test_replicas_share_only_what_is_equal(monkeypatch, sort, attach):
    memory = fleet_with_gang(sort, attach)
    memory.report(host("emptied"))
    shared = memory.show("gang")
    monkeypatch.setattr(GangAssignments, "of", staticmethod(assignments_of))
    assert shared == memory.show("gang")


def test_an_outline_is_not_affected_by_later_changes():
    memory = fleet_with_gang("whole")
    gang = memory.fleet.claims["default", "gang"]
    outline, before = claim_outline(memory.fleet, gang), claim_view(memory.fleet, gang)
    memory.release("gang")
    memory.report(host("emptied"))
    assert outline.complete(list(outline.replicas())) == before

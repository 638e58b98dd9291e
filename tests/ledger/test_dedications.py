"""No other project gets a dedicated host or counts it, and its owners use it first."""

import random

import pytest

from slotwise import NoFit, Refused
from slotwise.ledger import claims, moves
from slotwise.ledger.dedications import dedicate
from slotwise.ledger.scheduling import make_solve
from slotwise.model.claim_changes import Move
from slotwise.model.hosts import Dedication
from tests.support.fabrics import WHOLE_HOST, fabric, gang, hosts_of, leaves_of, on_host, sicken
from tests.support.generators import random_host, random_request
from tests.support.managed import Managed
from tests.support.memory import GPU, NOW, Memory, ask, gpus, host
from tests.support.oracle import Oracle, keeping


def give(memory, name, *projects):
    memory.enact(dedicate(memory.fleet, name, Dedication(projects)))


def test_a_project_is_answered_as_if_the_hosts_of_others_were_not_there():
    granted = 0
    for seed in range(40):
        rng, memory, oracle = random.Random(seed), Memory(), Oracle()
        for name, projects in (("shared", ()), ("ours", ("default", "x")), ("theirs", ("x",))):
            memory.report(document := random_host(rng, name))
            give(memory, name, *projects)
            if name != "theirs":
                oracle.report(document)
        request = random_request(rng)
        assert min(memory.capacity(request), 3) == oracle.capacity(request, 3)
        assert memory.plan([request]) is oracle.fit([keeping(request, [])])
        if (kept := oracle.kept(request)) is not None:
            oracle.admit(keeping(request, kept), memory.claim(request))
            granted += 1
    assert granted > 10


def test_a_dedication_survives_reports_and_leaves_events():
    memory = Memory(host("h", *gpus(2)))
    give(memory, "h", "acme")
    memory.report(host("h", *gpus(4)))
    with pytest.raises(NoFit, match="must have no dedication to another project, which leaves 0 hosts"):
        memory.claim(ask(g=GPU))
    give(memory, "h")
    assert memory.capacity(ask(g=GPU)) == 4
    assert [(event.kind, event.detail) for event in memory.events if "dedicated" in event.kind] == [
        ("host.dedicated", "acme"),
        ("host.undedicated", None),
    ]


def test_owners_use_their_hosts_first_even_for_a_larger_span():
    memory = fabric([3, 1], [1])
    memory.claim(on_host("s0l0h0") | ask(gpu=GPU))
    for name in ("s0l1h0", "s1l0h0"):
        give(memory, name, "default")
    assert memory.answer([ask(gpu=GPU)]).placements[0][0].host in ("s0l1h0", "s1l0h0")
    assert hosts_of(memory.claim(gang(2))) == ["s0l1h0", "s1l0h0"]
    assert leaves_of(memory.claim(gang(2))) == {"s0l0": 2}


def test_a_rule_does_not_lead_an_owner_away_from_hosts_that_would_do():
    memory = fabric([3, 2])
    memory.set_levels()
    for name in ("s0l0h0", "s0l1h0", "s0l1h1"):
        give(memory, name, "default")
    assert leaves_of(memory.claim(gang(2, {"same": "leaf"}))) == {"s0l1": 2}


def test_no_growth_move_replacement_or_waiting_claim_reaches_the_host_of_another():
    memory = fabric([2])
    memory.claim(WHOLE_HOST, "job")
    give(memory, "s0l0h1", "acme")
    sicken(memory, "s0l0h0")
    claim = memory.fleet.claims["default", "job"]
    for attempt in (
        lambda: memory.resize("job", 2),
        lambda: memory.replace("job"),
        lambda: moves.start(memory.fleet, claim, Move(to=("s0l0h1",)), make_solve(), by_admin=True),
    ):
        with pytest.raises(NoFit, match="dedication to another project"):
            attempt()
    memory.claim(WHOLE_HOST, "first", "acme")
    for project in ("default", "acme"):
        memory.claim(WHOLE_HOST | {"queue": True}, "next", project)
    memory.enact(claims.release(memory.fleet, "acme", "first"))
    memory.pass_time(NOW)
    assert [memory.show("next", project)["state"] for project in ("default", "acme")] == [
        "waiting",
        "granted",
    ]


def test_placement_may_keep_what_a_project_holds_there_but_add_nothing():
    memory = Managed(host("h", *gpus(4)))
    memory.place(("old", "lab", "h_dev_gpu0"))
    give(memory, "h", "acme")
    memory.place(("old", "lab"), ("migration", "lab", "h_dev_gpu0"))
    memory.place(("new", "acme", "h_dev_gpu1"))
    with pytest.raises(Refused, match="'h' is dedicated to other projects than 'lab'"):
        memory.place(("more", "lab", "h_dev_gpu2"))


def test_a_claim_is_not_extended_on_a_host_that_has_gone_to_others():
    memory = Memory(host("h", *gpus(2)))
    memory.claim(ask(gpu=GPU) | {"until": "+2h"}, "job")
    give(memory, "h", "acme")
    memory.extend("job", "+1h")
    with pytest.raises(NoFit, match="now dedicated to other projects"):
        memory.extend("job", "+3h")

"""Played back, the events of histories that keep changing claims give each claim's units and health."""

from collections import Counter

import pytest

from tests.views.facts import sort_of
from tests.views.histories import History, seeds
from tests.views.server import serving

_CHANGES = ("resize", "move", "end_move", "batch", "allocate", "adopt", "wait")
_SIGNS = {"claim.granted": 1, "claim.released": -1}


@pytest.mark.slow
def test_the_events_add_up_to_what_is_held():
    unreached = {
        *_CHANGES,
        "claim.waiting",
        "claim.expired",
        "device.freed",
        "claim.degraded",
        "claim.recovered",
    }
    for seed in seeds(2, unreached):
        with serving() as server:
            history, played, last = History(server, 1000 + seed, favouring=_CHANGES), Counter(), 0
            told_degraded = set()
            for look, facts in enumerate(history.looks(24, steps=5)):
                page = server.get("/v1/events", after=last, limit=1000)
                for event in page["items"]:
                    unreached.discard(event["kind"])
                    if event["kind"] == "claim.degraded":
                        told_degraded.add(event["uuid"])
                    elif event["kind"] == "claim.recovered":
                        told_degraded.remove(event["uuid"])
                    for key, amount in _units(event):
                        played[key] += _SIGNS.get(event["kind"], 0) * amount
                        assert played[key] >= 0, f"seed {seed}: more is released than was granted: {event}"
                held, last = Counter(), page["next"]
                for unit in facts.held:
                    claim = unit.claim["uuid"], unit.claim["project"], unit.claim["name"]
                    held[*claim, unit.host, unit.device, *unit.sort, unit.slot] += unit.amount
                assert dict(+played) == dict(held), f"seed {seed}, look {look}"
                told = [claim["name"] for claim in facts.claims if claim["uuid"] in told_degraded]
                assert told == [claim["name"] for claim in facts.claims if facts.sick_devices(claim)]
            unreached -= history.done


def _units(event):
    """Each slot by itself, or an amount that has none."""
    claim = event.get("uuid"), event.get("project"), event.get("claim")
    for units in event.get("units", []):
        place, slots = (event["host"], units.get("device")), units.get("slots", [None])
        yield from (((*claim, *place, *sort_of(units), slot), units["amount"] / len(slots)) for slot in slots)

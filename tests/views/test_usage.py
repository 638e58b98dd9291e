"""Usage against two recounts of random histories: one from the events, and one from a look at each step."""

import random
from collections import Counter
from datetime import datetime, timedelta
from itertools import pairwise

import pytest

from tests.views.histories import History, seeds
from tests.views.server import serving

_CHANGES = ("resize", "move", "end_move", "batch", "allocate", "wait", "release")
_SIGNS = {"claim.granted": 1, "claim.released": -1}
_MS = timedelta(milliseconds=1)
_FIELDS = ("project", "claim", "uuid", "class", "type", "model", "label", "label:team", "label:a.b/c")


def _held_now(facts, models):
    """Amounts, by the values of all of `_FIELDS`. A missing device stays the model that it was."""
    for host in facts.reports.values():
        models |= {(host["name"], card["id"]): card["attributes"].get("product") for card in host["devices"]}
    held = Counter()
    for unit in facts.held:
        claim, labels = unit.claim, (unit.claim["request"] or {}).get("labels", {})
        owner = claim["project"], claim["name"], claim["uuid"]
        labelled = tuple(labels.items()), labels.get("team"), labels.get("a.b/c")
        held[*owner, *unit.sort, models.get((unit.host, unit.device)), *labelled] += unit.amount
    return held


def _relabel(server, rng, facts):
    if claims := [claim for claim in facts.claims if claim["request"]]:
        claim, labels = (
            rng.choice(claims),
            {rng.choice(["team", "a.b/c"]): rng.choice(["x", "7", 'é"', None])},
        )
        path = f"/v1/claims/{claim['name']}/labels"
        assert server.accepts("PATCH", path, {"labels": labels}, project=claim["project"])
        facts.note_claims(server.listed("/v1/claims", all_projects="true"))


def _reported(usage, fields):
    """Unit-milliseconds, by the start of the interval and these fields."""
    totals = {}
    for row in usage["rows"]:
        labels = row.get("labels", {})
        values = row | {"label": tuple(labels.items())} | {f"label:{key}": labels[key] for key in labels}
        key = datetime.fromisoformat(row["from"]), *(values.get(name) for name in fields)
        assert key not in totals and row["unit_hours"] == round(row["unit_seconds"] * 1000) / 3_600_000
        totals[key] = round(row["unit_seconds"] * 1000)
    return totals


def _recounted(looks, bounds, fields, project):
    totals = Counter()
    for (seen, held), (next_seen, _) in pairwise(looks):
        for start, end in pairwise(bounds):
            if (overlap := min(end, next_seen) - max(start, seen)) > timedelta(0):
                for key, amount in held.items():
                    values = dict(zip(_FIELDS, key, strict=True))
                    if project in (None, values["project"]):
                        totals[start, *map(values.get, fields)] += amount * (overlap // _MS)
    return dict(totals)


def _from_events(server, start):
    """Each grant counts from then until now, and each release takes the same back."""
    totals = Counter()
    for event in server.listed("/v1/events"):
        milliseconds = (server.now - datetime.fromisoformat(event["at"])) // _MS
        for units in event.get("units", []) if event["kind"] in _SIGNS else ():
            key = start, event["project"], event["claim"], event["uuid"], units["class"], units.get("type")
            totals[key] += _SIGNS[event["kind"]] * units["amount"] * milliseconds
    return {key: total for key, total in totals.items() if total}


@pytest.mark.slow
def test_usage_is_what_was_held():
    unreached = {*_CHANGES, "a held device became another model", "a claim changed project"}
    for seed in seeds(2, unreached):
        with serving() as server:
            history, rng = History(server, 2000 + seed, favouring=_CHANGES), random.Random(seed)
            began, models, looks = server.now, {}, []
            for _ in range(110):
                server._clock.moment += rng.choice([0, 1, 999, 20_000]) * _MS
                history.run(1)
                if rng.random() < 0.2:
                    _relabel(server, rng, history.facts)
                old_models, old_held = dict(models), looks[-1][1] if looks else {}
                looks.append((server.now, _held_now(history.facts, models)))
                if any(
                    old_models.get(place := (unit.host, unit.device)) != models.get(place)
                    for unit in history.facts.held
                ):
                    unreached.discard("a held device became another model")
                projects = {key[2]: key[0] for key in old_held}
                if any(projects.get(key[2], key[0]) != key[0] for key in looks[-1][1]):
                    unreached.discard("a claim changed project")
            server._clock.moment += 1234 * _MS
            looks.append((server.now, {}))
            unreached -= history.done

            whole = server.get("/v1/usage", by="claim,type")
            assert _reported(whole, _FIELDS[:5]) == _from_events(server, began) != {}, f"seed {seed}"
            for _ in range(25):
                moments = [seen + rng.choice([0, 0, 1, 500]) * _MS for seen, _ in looks[:-1]]
                start, end = sorted(rng.sample(sorted({*moments, server.now}), 2))
                by = rng.sample([name for name in _FIELDS if name != "uuid"], rng.randint(1, 4))
                every, project = rng.choice([None, 20, 61]), rng.choice([None, None, "red"])
                times = {"from": start.isoformat(), "to": end.isoformat()}
                usage = server.get("/v1/usage", by=",".join(by), every=every, project=project, **times)
                fields = [*by, "class", *(("project", "uuid") if "claim" in by else ())]
                step = timedelta(seconds=every) if every else end - start
                bounds = [*(start + step * number for number in range(-((start - end) // step))), end]
                assert _reported(usage, fields) == _recounted(looks, bounds, fields, project), (seed, by)

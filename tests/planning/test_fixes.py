"""Each fix that is shown is applied as a user would, and all that was asked must then be granted."""

import html
import os
import random
import re
from collections import Counter
from contextlib import contextmanager, nullcontext, suppress

import pytest

from slotwise import Refused
from slotwise.cli.output.phrases import commands_for
from slotwise.ledger.quotas_and_profiles import set_profile
from slotwise.model.claim_changes import Batch
from slotwise.model.id_ranges import parse_ranges
from slotwise.planning.fixes.search import find_fixes
from tests.console.test_sessions_and_forms import fields_of, send, session
from tests.support.managed import Managed
from tests.support.memory import GPU, MIG, Memory, as_document, as_request, ask, gpus, host, vgpu

SEEDS = int(os.environ.get("SEEDS", "100")) // 4
ONE = ask(g=GPU)
WARES = {'["PGPU",null,null]': GPU, '["VGPU","1g",null]': vgpu("1g"), '["VGPU","4g",null]': vgpu("4g")}
KINDS = {"quota", "relax", "shrink", "move", "release"}


def fixes_for(memory, **requests):
    batch = Batch({name: as_request(request) for name, request in requests.items()})
    return {fix.kind: fix for fix in find_fixes(memory.fleet, "default", batch, memory.now, None).fixes}


def test_a_pool_that_grows_too_far_is_not_told_to_release_itself():
    memory = Memory(host("h", *gpus(4)))
    memory.claim(ONE | {"replicas": 4}, "pool")
    fixes = fixes_for(memory, pool=ONE | {"replicas": 5})
    assert [fix.detail for fix in fixes.values()] == ["Leave 'pool' at 4 replicas."]


def test_the_quota_that_is_advised_covers_every_pool_and_any_overdraft():
    memory = Memory(host("h", *gpus(8)))
    memory.claim(ONE | {"replicas": 2})
    memory.limit({"PGPU": 1})
    fixes = fixes_for(memory, a=ONE | {"replicas": 2}, b=ONE | {"replicas": 3})
    assert (fixes["quota"].more, fixes["quota"].is_least) == ({"PGPU": 2 + 2 + 3 - 1}, True)


def test_no_release_is_advised_whose_room_the_queue_would_take():
    memory = Memory(host("h", *gpus(1)))
    memory.claim(ONE, "holder")
    assert "release" in memory.fixes(ONE)
    memory.claim(ONE | {"queue": True}, "waiting")
    assert memory.fixes(ONE) == {}


def test_releases_are_rehearsed_one_at_a_time_with_the_queue_served_between():
    memory = Memory(host("h", *gpus(2)))
    memory.claim(ONE, "x")
    memory.claim(ONE, "y")
    memory.limit({"PGPU": 1}, "lab")
    memory.claim(ONE | {"queue": True}, "small", project="lab")
    assert "release" not in memory.fixes(ask(g=GPU | {"count": 2}))


def test_a_fix_names_every_claim_and_the_command_line_says_how_to_apply_it():
    memory = Memory(host("h", *gpus(8)))
    for number in range(8):
        memory.claim(ONE, f"c{number}", project="lab")
    fix = memory.fixes(ask(g=GPU | {"count": 8}))["release"]
    assert sorted(re.findall(r"lab/c(\d)", fix.detail)) == list("01234567")
    assert sorted(commands_for(fix)) == [f"slotwise release c{number} --project lab" for number in range(8)]


def test_a_rule_that_is_a_profiles_is_called_so():
    memory = Memory(host("h", *gpus(4)))
    profile = as_request(ask({"same": "numa"}, g=GPU | {"count": 3}))
    memory.enact(set_profile(memory.fleet, "three", profile))
    assert "changing the profile 'three'" in memory.fixes({"profile": "three"})["relax"].detail


def test_a_release_on_a_managed_host_says_to_wait_for_the_cleaning():
    memory = Managed(host("a", *gpus(1)))
    memory.claim(ONE, "holder")
    assert (
        memory.fixes(ONE)["release"].detail
        == "Release default/holder, and wait until the devices are cleaned."
    )


@contextmanager
def crowded(client, seed):
    """A small fleet with claims on it and perhaps a quota, which is the same for the same seed."""
    rng = random.Random(seed)
    hosts = [host(f"h{n}", *gpus(rng.choice([2, 4]), GPU, *MIG, product=rng.choice("AB"))) for n in range(2)]
    for host_document in hosts:
        client.report(host_document)
    for number in range(rng.randint(2, 4)):
        request = ask(g=rng.choice([GPU, vgpu("1g"), vgpu("2g")])) | {"policy": "spread"}
        client.claim(f"other{number}", request)
    if seed % 3 == 0:
        client.set_quota(
            "default", {key: rng.randint(0, 2) for key in (rng.choice(["PGPU", "PGPU:A"]), "VGPU")}
        )
    try:
        yield rng
    finally:
        for claim in list(client.claims()):
            client.release(claim.name)
        client.remove_quota("default")
        for host_document in hosts:
            client.remove_host(host_document["name"])


def raise_quota(client, more):
    (quota,) = client.quotas()
    client.set_quota("default", {key: limit + more.get(key, 0) for key, limit in quota.limits.items()})


def random_batch(client, rng):
    """One of its claims may exist already, with one replica."""
    requests = {}
    for name in "ab"[: rng.randint(1, 2)]:
        need = rng.choice(list(WARES.values())) | {"count": rng.choice([1, 2, 2])}
        request = ask(*rng.sample([{"same": "numa"}, {"distinct": "pcie_switch"}], rng.randint(0, 2)), g=need)
        with suppress(Refused):
            if rng.random() < 0.3:
                client.claim(name, request)
        requests[name] = request | {"replicas": rng.randint(1, 3)}
    return requests


def applied(client, requests, fix):
    """The requests, as the fix leaves them."""
    if fix.more:
        raise_quota(client, fix.more)
    for claim in fix.claims:
        if fix.kind == "release":
            client.release(claim.claim)
        else:
            client.move(claim.claim, replica_ids=claim.replica_ids, to=claim.to, avoid=claim.avoid)
            client.confirm_move(claim.claim)
    changed = {name: requests[name] | {"replicas": size} for name, size in fix.sizes.items()}
    if fix.kind == "shrink" and not fix.sizes:
        changed["a"] = requests["a"] | {"replicas": fix.replicas}
    if fix.rules:
        request = requests[fix.claim or "a"]
        kept = [rule for rule in request["rules"] if rule not in as_document(fix.rules)]
        changed[fix.claim or "a"] = request | {"rules": kept}
    return requests | changed


@pytest.mark.slow
def test_each_fix_from_the_api_works(client):
    tried = Counter()
    for seed in range(SEEDS):
        with crowded(client, seed) as rng:
            requests = random_batch(client, rng)
            is_single = list(requests) == ["a"] and all(claim.name != "a" for claim in client.claims())
            answer = client.fixes(requests["a"]) if is_single else client.batch_fixes(requests)
            with suppress(Refused) if answer.fits is False else nullcontext():
                client.commit(requests)
                assert answer.fits, seed
        for fix in answer.fixes:
            with crowded(client, seed) as rng:
                wanted = applied(client, random_batch(client, rng), fix)
                assert [len(claim.replicas) for claim in client.commit(wanted)] == [
                    request["replicas"] for request in wanted.values()
                ], (seed, fix)
            tried[fix.kind] += 1
    assert tried.keys() == KINDS, tried


def random_form(http, rng):
    """The fields of a new cluster; or of an edit, where one machine of each pool fits."""
    form = {"name": "c", "project": "default"}
    for p in range(rng.randint(1, 2)):
        form |= {f"p{p}.name": f"pool{p}", f"p{p}.machines": "1", f"p{p}.ware0": rng.choice(list(WARES))}
        form |= {f"p{p}.count0": rng.choice("122")} | ({f"p{p}.numa": "on"} if rng.random() < 0.5 else {})
    if rng.random() < 0.3 and send(http, "new", form).status_code == 303:
        edit = fields_of(http.get("cluster", params={"name": "c"}))
        form |= {key: value for key, value in edit.items() if key == "had" or key.endswith(".was")}
    return form | {key: str(rng.randint(1, 3)) for key in form if key.endswith(".machines")}


def followed(client, form, advice):
    """Does what a line of the preview says, going by its words alone. Gives the form as it then is."""
    if button := re.search(r'data-set="([^"]*)"', advice):
        sizes = {f"p{p}.machines": size for p, size in re.findall(r"machines-(\d)=(\d+)", button[1])}
        preferred = {
            f"p{p}.prefer.{rule}": "on" for p, rule in re.findall(r"prefer-(\d)-(\w+)=on", button[1])
        }
        return form | sizes | preferred
    words = html.unescape(advice)
    if words.startswith("Raise"):
        raise_quota(client, {key: int(more) for key, more in re.findall(r"(\S+) by (\d+)", words)})
    for name, flags in re.findall(r"default/([\w.]*\w)(?: \((.*?)\))?", words):
        if words.startswith("Release"):
            client.release(name)
            continue
        ids, to = re.findall(r"--replica (\d+)", flags), re.findall(r"--to (\S+)", flags)
        avoid = {
            name: parse_ranges(cells) or [] for name, cells in re.findall(r"--avoid (\w+)=?(\S*)", flags)
        }
        client.move(name, replica_ids=list(map(int, ids)), to=to, avoid=avoid)
        client.confirm_move(name)
    return form


@pytest.mark.slow
def test_each_fix_in_the_consoles_preview_works(server, client):
    tried = Counter()
    with session(server) as http:
        for seed in range(SEEDS):
            with crowded(client, seed) as rng:
                page = http.get("new", params=random_form(http, rng) | {"fixes": "yes"}).text
            for advice in re.findall(
                r"(?s)<li>(.*?)</li>", page.partition("would make it fit")[2].partition("</ul>")[0]
            ):
                with crowded(client, seed) as rng:
                    form = followed(client, random_form(http, rng), advice)
                    assert send(http, "new", form).status_code == 303, (seed, advice)
                tried[re.search("[A-Z][a-z]+", advice)[0]] += 1
    assert tried.keys() == {"Raise", "Drop", "Make", "Move", "Release"}, tried


def test_a_copy_that_is_finished_later_is_of_the_moment_when_it_was_begun():
    memory = Managed(host("a", *gpus(4)))
    for name in "xyz":
        memory.claim(ONE, name)
    memory.release("x")
    at_once, later = memory.fleet.copy(), memory.fleet.begin_copy()
    memory.release("y")
    finished = later()
    for part in ("claims", "consumers", "cleanups", "usage", "generations"):
        assert getattr(finished, part) == getattr(at_once, part) != getattr(memory.fleet, part), part

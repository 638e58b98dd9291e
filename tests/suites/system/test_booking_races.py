"""Clients that race on three servers of one PostgreSQL ledger never overbook. Each test counts for itself."""

import random
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from itertools import combinations

import pytest

from slotwise import Client, Refused
from tests.suites.system.test_postgres import cluster, new_database, replicas  # noqa: F401 (they are fixtures)
from tests.support.memory import GPU, ask, gpus, host
from tests.support.placement import Api, holding, ident

pytestmark = pytest.mark.parametrize("replicas", ["abc"], indirect=True)

HOUR, NEVER = timedelta(hours=1), datetime.max.replace(tzinfo=UTC)
START = datetime.now(UTC).replace(microsecond=0) + 24 * HOUR
ONE = ask(g=GPU)


@pytest.fixture
def servers(replicas):  # noqa: F811
    for name in "abcd":
        replicas[0].report(host(name, *gpus(4)))
    yield replicas
    assert [server.verify().faults for server in replicas] == [()] * 3


def race(servers, attempt, count, project_of=lambda number: "lab"):
    """Return what each attempt that was not refused returned."""

    def run(number):
        url = servers[number % 3].url
        with Client(url, token="shared", project=project_of(number)) as client, suppress(Refused):
            return attempt(client, number)

    with ThreadPoolExecutor(12) as threads:
        return list(filter(None, threads.map(run, range(count))))


def allocate(client, number, host_name):
    """Ask for a GPU through Placement, and return where it is if that succeeded."""
    gpu = f"gpu{number // 3 % 4}"
    with Api(f"{client.url}/placement", "shared") as api:
        body = holding({api.uuid(f"{host_name}_dev_{gpu}"): {"PGPU": 1}}, project=client.project)
        status = api.send("PUT", f"/allocations/{ident(str(number))}", body).status_code
    assert status in (204, 409)
    return (host_name, gpu) if status == 204 else None


def gpus_of(*holders):
    return [
        (replica.host, unit.device)
        for holder in holders
        for replica in holder.replicas
        for unit in replica.assignments
    ]


def assert_no_gpu_is_promised_twice(client):
    spans = [(each, each.starts_at, each.until) for each in client.reservations(all_projects=True)]
    spans += ((each, each.created_at, each.until or NEVER) for each in client.claims(all_projects=True))
    assert "at_risk" not in {holder.state for holder, _, _ in spans}
    for (one, start, end), (other, other_start, other_end) in combinations(spans, 2):
        if start < other_end and other_start < end:
            assert not set(gpus_of(one)) & set(gpus_of(other)), (one, other)


def test_reservations_for_one_span_take_every_gpu_once(servers):
    def reserve(client, number):
        return client.reserve(f"r{number}", ONE, start=START, until=START + HOUR)

    accepted = race(servers, reserve, 48)
    listed = list(servers[2].reservations(all_projects=True))
    assert {each.uuid for each in listed} == {each.uuid for each in accepted}
    assert len(gpus_of(*listed)) == len(set(gpus_of(*listed))) == 16


def test_reservations_of_many_sizes_and_spans_share_no_gpu(servers):
    def reserve(client, number):
        rng = random.Random(number)
        start, request = START + rng.randrange(6) * HOUR, ask(g=GPU | {"count": rng.randint(1, 4)})
        return client.reserve(f"r{number}", request, start=start, until=start + rng.randint(1, 3) * HOUR)

    accepted = race(servers, reserve, 60, lambda number: f"p{number % 4}")
    sizes = {each.uuid: len(set(gpus_of(each))) for each in servers[1].reservations(all_projects=True)}
    assert sizes == {each.uuid: each.request.needs["g"].count for each in accepted}
    assert 8 <= len(accepted) < 60
    assert_no_gpu_is_promised_twice(servers[1])


def test_draws_take_exactly_the_reserved_gpus_and_outsiders_the_rest(servers):
    with Client(servers[0].url, token="shared", project="lab") as client:
        reserved = gpus_of(client.reserve("demo", ONE | {"replicas": 6}, start="now", until="+1h"))

    def claim(client, number):
        return client.claim(f"c{number}", ONE | ({"reservation": "demo"} if number % 2 else {}))

    granted = race(servers, claim, 60)
    assert sorted(gpus_of(*(each for each in granted if each.request.reservation))) == sorted(reserved)
    assert len(gpus_of(*granted)) == len(set(gpus_of(*granted))) == 16


def test_claims_and_allocations_that_race_reservations_keep_off_their_room(servers):
    def attempt(client, number):
        if number % 5 == 0:
            return allocate(client, number, "abcd"[number % 4])
        if number % 5 == 1:
            return client.claim(f"c{number}", ONE | {"until": (START + HOUR).isoformat()})
        if number % 5 == 2:
            return client.claim(f"c{number}", ONE)
        return client.reserve(f"r{number}", ONE, start=START, until=START + 2 * HOUR)

    accepted = race(servers, attempt, 60)
    reservations, claims = (
        list(each(all_projects=True)) for each in (servers[0].reservations, servers[0].claims)
    )
    assert reservations and claims and len(reservations) + len(claims) == len(accepted) == 16
    assert len(set(gpus_of(*reservations, *claims))) == 16
    assert_no_gpu_is_promised_twice(servers[0])


def test_claims_and_reservations_together_stay_within_the_default_quota(servers):
    servers[1].set_default_quota({"PGPU": 3})

    def attempt(client, number):
        if number % 2:
            return client.claim(f"c{number}", ONE)
        return client.reserve(f"r{number}", ONE, start=START, until=START + HOUR)

    race(servers, attempt, 60, lambda number: f"p{number // 15}")
    holders = [*servers[2].reservations(all_projects=True), *servers[2].claims(all_projects=True)]
    assert Counter(each.project for each in holders) == {f"p{number}": 3 for number in range(4)}


def test_nobody_else_gets_a_dedicated_host(servers):
    servers[1].dedicate("a", ["owner"])

    def attempt(client, number):
        if number % 4 == 0:
            return allocate(client, number, "a")
        if number % 4 == 1:
            return client.reserve(f"r{number}", ONE, start=START, until=START + HOUR)
        return client.claim(f"c{number}", ONE)

    race(servers, attempt, 80, lambda number: "owner" if number % 5 == 4 else f"p{number % 5}")
    holders = [*servers[2].reservations(all_projects=True), *servers[2].claims(all_projects=True)]
    on_a = [each.project for each in holders for host_name, _ in gpus_of(each) if host_name == "a"]
    assert on_a == ["owner"] * 4
    assert len(gpus_of(*holders)) == len(set(gpus_of(*holders))) == 16

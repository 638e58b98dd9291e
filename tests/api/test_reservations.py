"""Reservations and maintenance windows on a real server: statuses, roles, events, metrics and backups."""

import re
from datetime import timedelta
from uuid import uuid4

import httpx
import pytest

from slotwise import Client, Forbidden, NoFit, NotFound
from tests.support.memory import GPU, ask, gpus, host
from tests.support.processes import User, eventually

ONE = ask(g=GPU)
SOON = {"from": "+1h", "until": "+2h"}


@pytest.fixture
def http(server, client):
    client.report(host("h", *gpus(4)))
    headers = {"Authorization": f"Bearer {server.token}"}
    with httpx.Client(base_url=server.url, headers=headers, trust_env=False) as own:
        yield own


@pytest.fixture
def impatient_client(user):
    """Its server lets claims lapse a second after it has started, and not only after a minute."""
    words = ("serve", "--listen", "127.0.0.1:0", "--silent-after", "1")
    with user.running(*words, until="serving"), Client(user.url, token=user.token) as client:
        yield client


def test_the_statuses_of_a_reservations_life(http):
    path, body = "/v1/reservations/demo", {"request": ONE | {"replicas": 4}} | SOON
    made, again = http.put(path, json=body), http.put(path, json=body)
    assert (made.status_code, again.status_code, again.json()) == (201, 200, made.json())
    assert http.get("/v1/reservations").json()["items"] == [http.get(path).json()] == [made.json()]
    assert http.put(path, json=body | {"until": "+3h"}).json()["code"] == "name_taken"
    refused = http.put(f"{path}2", json=body)
    assert (refused.status_code, refused.json()["earliest"]) == (409, made.json()["until"])
    assert http.delete(path, headers={"If-Match": str(uuid4())}).status_code == 412
    assert [http.delete(path).status_code for _ in range(2)] == [204, 404]


@pytest.mark.parametrize(
    ("body", "problem"),
    [
        (SOON, "request: is missing"),
        ({"request": ONE, "until": "+2h"}, "from: is missing"),
        ({"request": ONE, "from": "+1h"}, "until: is missing"),
        ({"request": ONE | {"until": "+2h"}, "from": "+1h"}, "belongs beside `from`"),
        ({"request": ONE | {"queue": True}} | SOON, "accepted or refused at once"),
        ({"request": ONE | {"reservation": "other"}} | SOON, "cannot draw on another"),
        ({"request": ONE, "from": "2100-01-01T09:00", "until": "+2h"}, "has no zone"),
        ({"request": ONE, "from": "+1h", "until": "9999-12-31T23:59:59Z"}, "over ten years"),
    ],
)
def test_a_bad_reservation_is_told_its_fault(http, body, problem):
    reply = http.put("/v1/reservations/demo", json=body)
    assert reply.status_code == 400 and problem in reply.json()["detail"], reply.text


def test_windows_are_added_to_all_their_hosts_or_to_none(http):
    assert http.post("/v1/windows", json={"hosts": ["h", "unknown"]} | SOON).status_code == 404
    assert http.post("/v1/windows", json={"hosts": ["h"], "device": "unknown"} | SOON).status_code == 404
    assert http.post("/v1/windows", json={"hosts": []} | SOON).status_code == 400
    assert http.get("/v1/windows").json()["items"] == []


def test_a_member_reserves_for_its_own_project_and_learns_nothing_of_others(http, server, client):
    client.reserve("secret-plan", ONE, start="+1h", until="+2h")
    client.claim("secret-job", ONE)
    secret = client.create_token(project := f"p{uuid4().hex}", "member", project=project)
    with Client(server.url, token=secret) as member:
        member.claim("job", ONE)
        assert member.reserve("demo", ONE, start="+1h", until="+2h").project == project
        with pytest.raises(NoFit) as refusal:
            member.reserve("more", ONE | {"replicas": 2}, start="+1h", until="+2h")
        with pytest.raises(NotFound):
            member.claim("thief", {"reservation": "secret-plan", "queue": True})
        with pytest.raises(NotFound):
            member.cancel("secret-plan")
        with pytest.raises(Forbidden, match="priority up to 0"):
            member.reserve("urgent", ONE | {"priority": 1}, start="+3h", until="+4h")
        with pytest.raises(Forbidden):
            member.add_windows("h", start="+1h", until="+2h")
        client.add_windows("h", start="+1h", until="+2h")
        eventually(lambda: member.reservation("demo").state == "at_risk")
        (window,) = member.windows()
        assert [each.name for each in (*window.claims, *window.reservations)] == ["job", "demo"]
        seen = [list(member.reservations(all_projects=True)), list(member.events()), refusal.value.problem]
        assert "secret" not in repr(seen)
    client.revoke_token(project)


def test_events_and_metrics_follow_a_reservation_into_risk_and_out(http, client):
    def gauges():
        pattern = r"^slotwise_(reservations|maintenance_windows|booked_claims)(?:\{state=\"(\w+)\"\})? (\d+)"
        found = re.findall(pattern, http.get("/metrics").text, re.MULTILINE)
        return {f"{name} {state}".strip(): int(count) for name, state, count in found if int(count)}

    made = client.reserve("demo", ONE, start="+1h", until="+2h")
    client.reserve("begun", ONE, start="now", until="+10m")
    assert gauges() == {"reservations upcoming": 1, "reservations active": 1}
    (window,) = client.add_windows("h", start="+30m", until="+3h")
    eventually(lambda: client.reservation("demo").reason)
    assert gauges() == {
        "reservations at_risk": 1,
        "reservations active": 1,
        "maintenance_windows upcoming": 1,
    }
    client.remove_window(window.uuid)
    eventually(lambda: client.reservation("demo").state == "upcoming")
    client.cancel("demo")
    events = [event for event in client.events() if event.uuid in (made.uuid, window.uuid)]
    assert [(event.kind, event.reservation or event.host) for event in events] == [
        ("reservation.made", "demo"),
        ("window.added", "h"),
        ("reservation.at_risk", "demo"),
        ("window.removed", "h"),
        ("reservation.recovered", "demo"),
        ("reservation.cancelled", "demo"),
    ]


@pytest.mark.slow
def test_a_backup_keeps_reservations_and_windows(user, tmp_path):
    def bookings(client):
        return list(client.reservations()), list(client.windows()), client.capacity(ONE).fits

    with user.serving(), Client(user.url, token=user.token) as client:
        client.report(host("h", *gpus(4)))
        client.reserve("demo", ONE | {"replicas": 2}, start="+1h", until="+2h")
        client.add_windows("h", start="+1d", until="+2d", device="gpu3")
        before = bookings(client)
        user.run("backup", tmp_path / "backup.db")
    (home := tmp_path / "elsewhere").mkdir()
    heir = User(home)
    heir.run("restore", tmp_path / "backup.db")
    with heir.serving(), Client(heir.url, token=heir.token) as client:
        client.confirm_restore()
        eventually(lambda: bookings(client) == before)
        assert (len(before[0]), len(before[1]), client.verify().faults) == (1, 1, ())
        assert before[2] < 3


@pytest.mark.slow
def test_a_cordon_moves_a_reservation_whose_claim_starts_and_ends_with_it(impatient_client):
    client = impatient_client
    for name in "ab":
        client.report(host(name, *gpus(2)))
    made = client.reserve("demo", ask(g=GPU | {"count": 2}), start="+6s", until="+10s")
    (first_host,) = (replica.host for replica in made.replicas)
    (other_host,) = {"a", "b"} - {first_host}
    client.cordon(first_host)
    eventually(lambda: client.reservation("demo").replicas[0].host == other_host)
    waiting = client.claim("job", {"reservation": "demo", "queue": True})
    assert (waiting.state, waiting.starts_by) == ("waiting", made.starts_at)
    with pytest.raises(NoFit):
        client.claim("rival", ONE)
    job = client.wait("job", timeout=30)
    assert (job.replicas[0].host, job.until) == (other_host, made.until)
    eventually(lambda: client.get_claim("job").lapsed == "expired" and not list(client.reservations()))
    client.release("job")  # No agent manages its host, so only its owner can say that the GPUs are free.
    times = {event.kind: event.at for event in client.events() if event.uuid in (made.uuid, job.uuid)}
    assert made.starts_at <= times["claim.granted"] < made.starts_at + timedelta(seconds=3)
    assert times["reservation.moved"] < made.starts_at and times["reservation.ended"] >= made.until
    assert client.claim("rival", ONE).replicas[0].host == other_host

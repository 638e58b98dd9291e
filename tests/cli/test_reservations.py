"""Reservations, maintenance windows and questions about a later time, at the shell."""

import json
import signal
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from tests.support.memory import gpus, host

YEAR = datetime.now(UTC).year + 2
DAY = f"{YEAR}-01-15"
MORNING = f'--from "{DAY} 09:00" --until "{DAY} 12:00"'


@pytest.fixture(autouse=True)
def four_gpus(client, in_berlin):
    client.report(host("h", *gpus(4)))


def run_advice(slotwise, refusal):
    """Paste the command with which a refusal ends."""
    return slotwise(refusal.splitlines()[-1].strip().removeprefix("slotwise "))


def test_a_reservation_is_made_listed_shown_and_cancelled_in_local_time(slotwise, client):
    made = slotwise(f"reserve demo PGPU=2 --same numa {MORNING}")
    assert f"It lasts from {DAY} 09:00:00+01:00 to {DAY} 12:00:00+01:00." in made
    assert made.count("PGPU") == 2 and slotwise("reservations demo") == made
    assert client.reservation("demo").starts_at == datetime(YEAR, 1, 15, 8, tzinfo=UTC)
    row = slotwise("reservations").splitlines()[1].split()
    assert row == f"demo default upcoming {DAY} 09:00:00+01:00 {DAY} 12:00:00+01:00 PGPU=2 h -".split()
    assert "No reservations." in slotwise("reservations --project lab")
    assert [each["name"] for each in json.loads(slotwise("reservations -A --project lab --json"))] == ["demo"]
    assert slotwise("cancel demo") == "Cancelled demo.\n"
    assert "no reservation 'demo'" in slotwise("cancel demo", expect=3)
    assert "reservation.cancelled  default/demo" in slotwise("events --since 1m")


@pytest.mark.parametrize(
    "second",
    [
        f"PGPU=2 --same numa --label 'team=a b' --priority=-1 --preemptible --project lab {MORNING}",
        f"-f job.yaml --project lab --from '{DAY} 10:00' --duration 3h",
        f"job.yaml --project lab {MORNING}",
    ],
)
def test_a_refusal_ends_with_a_command_that_books_the_same_at_the_earliest_start(slotwise, client, second):
    Path("job.yaml").write_text(
        "needs: {pgpu: {class: PGPU, count: 2}}\nrules: [{same: numa}]\n"
        "labels: {team: a b}\npriority: -1\npreemptible: true\n"
    )
    slotwise(f"reserve first PGPU=3 {MORNING}")
    refusal = slotwise(f"reserve second {second}", expect=1)
    assert f"To start at {DAY} 12:00:00+01:00, run:" in refusal
    assert f"from {DAY} 12:00:00+01:00 to {DAY} 15:00:00+01:00" in run_advice(slotwise, refusal)
    _, booked = client.reservations(all_projects=True)
    request = booked.request
    assert (booked.project, request.labels, request.priority) == ("lab", {"team": "a b"}, -1)
    assert request.preemptible and list(map(str, request.rules)) == ["same numa"]


@pytest.mark.parametrize(
    ("line", "advice"),
    [
        ("reserve r PGPU --from +1h", "one of --until and --duration"),
        ("reserve r PGPU --from +1h --until +3h --duration 1h", "one of --until and --duration"),
        ("reserve r PGPU --from 2h --duration 1h", "Write +2h"),
        ("reserve r PGPU --from 2001-01-01 --duration 1h", "is past"),
        ("reserve r PGPU --from +1d --until +2h", "counts from now"),
        ("reserve PGPU=2 --from +1h --duration 1h", "name comes first"),
        ("reserve r --from +1h --duration 1h", "Say what is needed"),
        ("hosts cordon h --from +1h", "Add --until"),
        ("windows remove", "No window is given"),
        ("capacity PGPU --at -1h", "not in the future"),
    ],
)
def test_bad_input_is_refused_with_its_fix(slotwise, client, line, advice):
    assert advice in slotwise(line, expect=2)
    assert not [*client.reservations(), *client.windows()]


def test_a_claim_that_comes_early_is_told_how_to_wait(slotwise):
    slotwise(f"reserve demo PGPU=2 -n 2 {MORNING}")
    refusal = slotwise("claim job --reservation demo", expect=1)
    assert f"To wait for {DAY} 09:00:00+01:00, run:" in refusal
    waiting = run_advice(slotwise, refusal)
    assert f"It starts by {DAY} 09:00:00+01:00." in waiting and "Its reservation is demo." in waiting
    assert f"{DAY} 09:00:00+01:00  demo" in slotwise("queue") and "2 x PGPU=2" in slotwise("queue")
    assert "are withdrawn: job" in slotwise("cancel demo")
    assert "No claims." in slotwise("claims")


def test_booked_room_goes_only_to_claims_that_end_in_time_or_yield(slotwise, client):
    slotwise(f"reserve demo PGPU=4 {MORNING}")
    slotwise("claim endless PGPU", expect=1)
    slotwise("claim short PGPU --duration 2h")
    short = client.get_claim("short")
    assert short.until - short.created_at == timedelta(hours=2)
    assert f"booked from {DAY} 09:00:00+01:00" in slotwise("claim spot PGPU --preemptible")


def test_exec_draws_on_a_reservation_of_one_replica(slotwise, client):
    handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)}
    try:
        slotwise("reserve one PGPU=2 --from now --duration 1h")
        slotwise("reserve two PGPU -n 2 --from now --duration 1h")
        slotwise("exec --reservation one --host h -- true")
        assert "has 2 replicas" in slotwise("exec --reservation two --host h -- true", expect=2)
        slotwise("exec PGPU=1 --reservation two --host h -- true")
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
    assert not list(client.claims())


def test_a_window_lists_the_claims_that_would_still_be_there(slotwise, client):
    slotwise("claim endless PGPU")
    slotwise("claim short PGPU --duration 1h")
    slotwise(f'claim long PGPU --until "{DAY} 10:00"')
    lines = slotwise(f"hosts cordon h {MORNING} --reason firmware").splitlines()
    assert lines[0] == f"Closed h from {DAY} 09:00:00+01:00 to {DAY} 12:00:00+01:00."
    assert [line.split() for line in lines[4:]] == [
        ["h", "endless", "default", "when", "released"],
        ["h", "long", "default", DAY, "10:00:00+01:00"],
    ]
    assert "default/endless,default/long" in slotwise("windows") and not client.get_host("h").cordon
    assert "There was no cordon" in slotwise("hosts uncordon h")
    (window,) = client.windows()
    assert "nothing was changed" in slotwise(f"windows remove {window.uuid} other", expect=3)
    assert "Removed the window of h" in slotwise(f"windows remove {window.uuid.upper()}")
    assert "No maintenance windows." in slotwise("windows")


def test_uncordon_ends_the_window_that_is_under_way_and_leaves_the_later_one(slotwise, client):
    slotwise("hosts cordon h --until +1h")
    assert "Closed gpu0 on h" in slotwise(f"device cordon h gpu0 {MORNING}")
    assert "0 replicas" in slotwise("capacity PGPU")
    assert slotwise("hosts uncordon h") == "Uncordoned h.\n"
    assert "3 replicas" in slotwise("capacity PGPU")
    assert "of gpu0 on h" in slotwise("windows remove --host h")
    assert "4 replicas" in slotwise("capacity PGPU")


@pytest.mark.parametrize("source", ["", "--fleet fleet.json"])
def test_plan_and_capacity_answer_for_a_later_time(slotwise, source):
    slotwise("claim short PGPU=2 --duration 1h")
    slotwise(f"reserve demo PGPU=3 {MORNING}")
    Path("fleet.json").write_text(slotwise("export fleet"))
    for options, fits in (
        ("--duration 1h", 2),
        ("--at +2h --duration 1h", 4),
        ("--at +2h", 1),
        (f"--at '{DAY} 10:00' --duration 1h", 1),
        (f"--at '{DAY} 10:00' --reservation demo", 3),
        (f"--at '{DAY} 12:00'", 4),
    ):
        assert json.loads(slotwise(f"capacity PGPU {options} {source} --json"))["fits"] == fits, options
        slotwise(f"plan PGPU={fits} {options} {source}")
        slotwise(f"plan PGPU={fits + 1} {options} {source}", expect=1)
    answer = slotwise(f"plan --reservation demo --at '{DAY} 10:00' {source}")
    assert answer.startswith(f"At {DAY} 10:00:00+01:00:\nIt fits.") and answer.count("PGPU") == 3

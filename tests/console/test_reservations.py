"""The page of reservations, its forms and its timeline, without a browser."""

from datetime import UTC, datetime, timedelta
from uuid import uuid4

import pytest

from slotwise.console.timeline import TimeAxis, axis_for
from slotwise.model.bookings import FOREVER
from tests.console.test_fabric_page import words
from tests.console.test_sessions_and_forms import fields_of, send, session
from tests.support.memory import GPU, NOW, ask, gpus, host
from tests.support.processes import eventually

ONE, HOUR, YEAR = ask(g=GPU), timedelta(hours=1), datetime.now(UTC).year + 2
FORM = {"do": "reserve", "name": "demo", "needs": "PGPU=2", "from": f"{YEAR}-01-15 09:00", "duration": "3h"}


@pytest.fixture
def admin(server, client):
    client.report(host("h", *gpus(4)))
    with session(server) as http:
        yield http


def test_bars_are_cut_to_the_axis_and_ticks_are_round_times():
    axis = TimeAxis(NOW - 2 * HOUR, NOW + 8 * HOUR)
    assert axis.bar(NOW, NOW + 3 * HOUR) == (20, 30)
    assert (axis.bar(NOW - 9 * HOUR, NOW), axis.bar(NOW + 7 * HOUR, FOREVER)) == ((0, 20), (90, 10))
    assert axis.bar(NOW, NOW + timedelta(seconds=1)).width > 0.5
    assert axis.ticks() == [(20, "1 Jan"), (40, "02:00"), (60, "04:00"), (80, "06:00")]
    assert axis_for([(NOW + 10 * HOUR, FOREVER), (NOW, NOW + HOUR)], NOW) == (NOW, NOW + 11 * HOUR)
    assert all(1 <= len(axis_for([(NOW, NOW + HOUR * 1.5**n)], NOW).ticks()) <= 5 for n in range(29))


def test_the_form_reserves_in_utc_and_a_cancellation_names_the_claims_that_go(admin, client):
    assert send(admin, "reservations", FORM | {"replicas": "2", "numa": "on"}).status_code == 303
    made = client.reservation("demo")
    assert (made.starts_at, made.until) == tuple(datetime(YEAR, 1, 15, hour, tzinfo=UTC) for hour in (9, 12))
    assert (len(made.replicas), list(map(str, made.request.rules))) == (2, ["same numa"])
    client.claim("job", {"reservation": "demo", "queue": True})
    assert f"It starts by {YEAR}-01-15 09:00:00 UTC" in words(admin.get("queue"))
    cancellation = {"do": "cancel", "name": "demo", "uuid": made.uuid}
    assert send(admin, "reservations", cancellation | {"uuid": str(uuid4())}).status_code == 412
    question = send(admin, "reservations", cancellation)
    assert "are withdrawn: job" in words(question) and client.reservation("demo")
    assert send(admin, "reservations", fields_of(question)).status_code == 303
    assert not [*client.reservations(), *client.claims()]


@pytest.mark.parametrize(
    ("change", "problem"),
    [
        ({"needs": "PGPU=5"}, "No later start would do"),
        ({"needs": "PGPU=many"}, "Needs:"),
        ({"needs": "'<b>PGPU"}, "quote that is not closed"),
        ({"from": "soon"}, "is no time"),
        ({"until": "+2d"}, "one of Until and Duration"),
    ],
)
def test_a_refused_form_says_why_and_keeps_what_was_typed(admin, client, change, problem):
    page = send(admin, "reservations", FORM | change)
    assert problem in words(page) and "<b>PGPU" not in page.text and not list(client.reservations())
    assert 'value="3h"' in page.text and 'value="demo"' in page.text


def test_a_member_sees_the_windows_and_only_its_own_project(admin, server, client):
    client.claim("hidden-job", ask(g=GPU | {"count": 3}) | {"until": "+3h"})
    client.claim("hidden-waiting", ask(g=GPU | {"count": 2}) | {"queue": True, "duration": "1h"})
    eventually(lambda: client.get_claim("hidden-waiting").starts_by)
    client.reserve("hidden-plan", ONE, start="+2d", until="+3d")
    window = {"do": "add", "hosts": "h", "closes": "+1h", "opens": "+2h", "reason": "<b>fans"}
    outcome = admin.get(server.url + send(admin, "windows", window).headers["location"])
    assert "would still be there: default/hidden-job" in words(outcome)
    assert all(f">hidden-{name}" in outcome.text for name in ("job", "waiting", "plan"))
    assert "hidden-plan" not in admin.get("reservations?within=1d").text
    assert "hidden-waiting" not in admin.get("reservations?show=reservation").text
    secret = client.create_token(project := f"p{uuid4().hex}", "member", project=project)
    with session(server, secret) as member:
        assert send(member, "reservations", FORM).status_code == 303
        page = member.get("reservations").text
        assert "Cancel demo" in page and "&lt;b&gt;fans" in page and "hidden-" not in page
        assert "New maintenance window" not in page and "Remove the window" not in page
        assert "half of the fleet" in words(send(member, "reservations", FORM | {"name": "more"}))
        theirs = {"do": "cancel", "project": "default", "name": "hidden-plan"}
        assert send(member, "reservations", theirs).status_code == 403
    client.revoke_token(project)


def test_a_reservation_is_claimed_from_its_row_and_the_claims_page_says_when_it_starts(admin, client):
    send(admin, "reservations", FORM)
    assert 'id="claim-' in admin.get("reservations").text
    assert send(admin, "reservations", {"do": "claim", "name": "demo"}).status_code == 303
    assert 'id="claim-' not in admin.get("reservations").text
    page = words(admin.get("claim?project=default&name=demo"))
    assert f"It starts by {YEAR}-01-15 09:00:00 UTC" in page and "reservation is demo" in page


def test_a_window_shows_on_its_host_and_a_reservation_that_it_displaces_needs_attention(
    admin, client, server
):
    send(admin, "reservations", FORM)
    window = {"do": "add", "hosts": "h", "closes": f"{YEAR}-01-15 10:00", "opens": f"{YEAR}-01-15 11:00"}
    assert send(admin, "windows", window).status_code == 303
    assert f"closed for maintenance from {YEAR}-01-15 10:00:00 UTC" in words(admin.get("host?name=h"))
    assert f"closing at {YEAR}-01-15" in server.run("hosts")
    eventually(lambda: "1 reservation at risk" in words(admin.get("")))


POOL = {
    "name": "lab",
    "p0.name": "gpus",
    "p0.machines": "2",
    "p0.ware0": '["PGPU",null,null]',
    "p0.count0": "1",
}


@pytest.mark.parametrize(
    ("duration", "count", "verdict"),
    [
        ("", "none left: its devices are in use, booked, or out of service", "It does not fit."),
        ("3d", "none left: its devices are in use, booked, or out of service", "It does not fit."),
        ("8h", "allocatable: 4", "It fits."),
        ("soon", "none left", "Pool gpus, ends after: 'soon' is no duration"),
    ],
)
def test_a_pool_that_ends_in_time_can_have_a_host_that_will_close(admin, client, duration, count, verdict):
    client.add_windows(["h"], start="+2d", until="+3d")
    text = words(admin.get("new", params=POOL | {"p0.duration": duration}))
    assert f"PGPU ({count}" in text and verdict in text


def test_an_edit_keeps_the_end_that_a_pool_has_now(admin, client):
    client.add_windows(["h"], start="+2d", until="+3d")
    assert send(admin, "new", POOL | {"p0.duration": "8h"}).status_code == 303
    made = client.get_claim("lab.gpus")
    assert abs(made.until - made.created_at - 8 * HOUR) < timedelta(seconds=1)
    extended = client.set_end("lab.gpus", "+20h")

    page = admin.get("cluster?name=lab")
    assert "PGPU (allocatable: 4)" in words(page)
    assert send(admin, "new", fields_of(page) | {"p0.machines": "3"}).status_code == 303
    grown = client.get_claim("lab.gpus")
    assert (grown.uuid, len(grown.replicas), grown.until) == (made.uuid, 3, extended.until)

    fields = fields_of(admin.get("cluster?name=lab")) | {"p0.machines": "1", "p0.count0": "2"}
    assert send(admin, "new", fields_of(send(admin, "new", fields))).status_code == 303
    replaced = client.get_claim("lab.gpus")
    assert (replaced.uuid != made.uuid, replaced.until) == (True, extended.until)

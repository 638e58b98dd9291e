from datetime import UTC, datetime, timedelta, timezone

import pytest

from slotwise import BadInput, NameTaken, NoFit, NotFound, Occupant, WrongUuid
from slotwise.model import limits
from tests.support.memory import GPU, ask, gpus, host

ONE, HOUR = ask(g=GPU), timedelta(hours=1)
START = datetime(datetime.now(UTC).year + 2, 1, 15, 9, tzinfo=timezone(2 * HOUR))


@pytest.fixture(autouse=True)
def one_gpu(client):
    client.report(host("h", *gpus(1)))


def test_a_time_is_a_datetime_with_its_zone_or_text(client):
    made = client.reserve("demo", ONE, start=START, until=START + HOUR)
    assert (made.starts_at, made.until) == (START, START + HOUR)
    assert client.reserve("demo", ONE, start=START.astimezone(UTC).isoformat(), until=made.until) == made
    with pytest.raises(NameTaken):
        client.reserve("demo", ONE, start=START, until=START + 2 * HOUR)
    with pytest.raises(BadInput, match="has no zone"):
        client.reserve("naive", ONE, start=START.replace(tzinfo=None), until=made.until)
    assert [client.capacity(ONE, at=at).fits for at in (START, made.until)] == [0, 1]
    assert [client.plan([ONE], at=at).fits for at in ("+1h", made.until)] == [False, True]


def test_a_refusal_has_a_start_that_would_do(client):
    client.reserve("first", ONE, start=START, until=START + HOUR)
    with pytest.raises(NoFit) as refusal:
        client.reserve("second", ONE | {"duration": "2h"}, start=START)
    second = client.reserve("second", ONE | {"duration": "2h"}, start=refusal.value.earliest)
    assert (second.starts_at, second.until) == (START + HOUR, START + 3 * HOUR)


def test_reservations_come_by_their_starts_over_several_pages(client, monkeypatch):
    for name, hours in (("a", 2), ("b", 0), ("c", 1)):
        client.reserve(name, ONE | {"duration": "1h"}, start=START + hours * HOUR)
    monkeypatch.setattr(limits, "PAGE", 2)
    assert [each.name for each in client.reservations()] == ["b", "c", "a"]


def test_a_cancellation_spares_a_newer_reservation_of_the_same_name(client):
    old = client.reserve("demo", ONE, start="+1h", until="+2h")
    client.cancel("demo")
    new = client.reserve("demo", ONE, start="+1h", until="+2h")
    with pytest.raises(WrongUuid):
        client.cancel("demo", uuid=old.uuid)
    client.cancel("demo", uuid=new.uuid)
    with pytest.raises(NotFound):
        client.reservation("demo")


def test_a_window_is_added_listed_and_removed(client):
    client.claim("job", ONE)
    (window,) = client.add_windows("h", start=START, until=START + HOUR, device="gpu0", reason="fan")
    assert (window.device, window.reason, window.claims) == ("gpu0", "fan", (Occupant("default", "job"),))
    assert (list(client.windows(host="h")), list(client.windows(host="other"))) == ([window], [])
    client.remove_window(window.uuid)
    assert not list(client.windows())

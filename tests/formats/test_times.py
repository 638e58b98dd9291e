"""Times as people type them: with a zone, local, or relative."""

from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import pytest

from slotwise.formats.fields import Field
from slotwise.formats.times import read_time
from slotwise.model.errors import BadInput

NOW = datetime(2030, 1, 31, 12, tzinfo=UTC)
BERLIN = ZoneInfo("Europe/Berlin")


def read(text, zone=BERLIN, **options):
    return read_time(Field(text, "--until"), NOW, zone, **options)


@pytest.mark.parametrize(
    ("text", "in_utc"),
    [
        ("2030-01-31T14:00:00Z", "2030-01-31 14:00"),
        (" 2030-01-31t14:00z ", "2030-01-31 14:00"),
        ("2030-01-31 14:00:00 UTC", "2030-01-31 14:00"),
        ("2030-01-31T14:00:00-05:00", "2030-01-31 19:00"),
        ("2030-01-31 14:00", "2030-01-31 13:00"),
        ("2030-07-31 14:00", "2030-07-31 12:00"),
        ("2030-02-01", "2030-01-31 23:00"),
        ("2030-10-27T02:30+01:00", "2030-10-27 01:30"),
        ("+2h", "2030-01-31 14:00"),
        ("+90M", "2030-01-31 13:30"),
        ("-7d", "2030-01-24 12:00"),
        ("now", "2030-01-31 12:00"),
    ],
)
def test_a_time_is_returned_in_utc(text, in_utc):
    assert read(text).isoformat(" ", "minutes") == f"{in_utc}+00:00"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("2030-10-27 02:30", "comes twice.* 2030-10-27T02:30:00[+]02:00 or 2030-10-27T02:30:00[+]01:00"),
        ("2030-03-31 02:30", "is skipped.* 2030-03-31T02:30:00[+]01:00 or 2030-03-31T02:30:00[+]02:00"),
        ("2h", "Write [+]2h for .* or -2h for"),
        ("14:00", "is no time. Write it like"),
        ("01/02/2030", "is no time"),
        ("2030-02-30", "is no time"),
        ("3600", "is no time"),
        ("+2 fortnights", "is no time"),
        ("+9999w", "up to ten years"),
        ("0001-01-01", "is no time"),
        ("9999-12-31T23:59-05:00", "is no time"),
    ],
)
def test_an_unclear_time_is_refused_with_the_fix(text, message):
    with pytest.raises(BadInput, match=f"^--until: .*{message}"):
        read(text)


def test_a_time_without_a_zone_is_refused_where_the_users_zone_is_unknown():
    with pytest.raises(BadInput, match=r"has no zone.* 2030-01-31T14:00:00Z"):
        read("2030-01-31 14:00", zone=None)


def test_a_bare_duration_is_an_age_where_only_the_past_is_meant():
    assert read("3d", allow_age=True) == datetime(2030, 1, 28, 12, tzinfo=UTC)

"""Commands read and echo times in the user's own zone."""

from datetime import UTC, datetime, timedelta

import pytest

from slotwise.cli.main import app
from slotwise.cli.times import LocalZone, format_local_time, read_time_option
from slotwise.model.errors import BadInput


@pytest.mark.parametrize(
    ("text", "utc_hour", "echo"),
    [
        ("2030-01-31 14:00", 13, "2030-01-31 14:00:00+01:00"),
        ("2030-07-31 14:00", 12, "2030-07-31 14:00:00+02:00"),
    ],
)
def test_a_local_time_has_the_offset_of_its_own_date(in_berlin, text, utc_hour, echo):
    moment = read_time_option(text, "--until")
    assert moment == datetime.fromisoformat(text).replace(hour=utc_hour, tzinfo=UTC)
    assert format_local_time(moment) == echo
    assert read_time_option(echo, "--until") == moment


@pytest.mark.parametrize(
    ("text", "problem"), [("2030-10-27 02:30", "comes twice"), ("2030-03-31 02:30", "is skipped")]
)
def test_the_hour_in_which_daylight_saving_changes_is_refused(in_berlin, text, problem):
    with pytest.raises(BadInput, match=problem):
        read_time_option(text, "--until")


def test_the_local_zone_converts_both_of_the_hours_that_the_clock_shows_twice(in_berlin):
    first = datetime(2030, 10, 27, 0, 30, tzinfo=UTC)
    assert [(first + timedelta(hours=hours)).astimezone(LocalZone()).isoformat() for hours in (0, 1)] == [
        "2030-10-27T02:30:00+02:00",
        "2030-10-27T02:30:00+01:00",
    ]


def test_a_time_in_the_past_is_not_taken_for_an_option():
    _, bound, _ = app.parse_args(["events", "--since", "-7d"])
    assert bound.kwargs["since"] == "-7d"

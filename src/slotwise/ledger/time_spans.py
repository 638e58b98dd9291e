"""Checks the times of a reservation, a maintenance window or a question about the future."""

from datetime import datetime, timedelta

from slotwise.formats.ends import resolve_time
from slotwise.formats.times import format_utc
from slotwise.model import limits
from slotwise.model.errors import BadInput

_JUST_PAST = timedelta(minutes=1)  # People type times to the minute, and clocks differ a little.


def admit_start(key: str, text: str, now: datetime) -> datetime:
    """Return the moment that the value of a `key` stands for. It must not be past."""
    start = resolve_time(text, now)
    if start < now - _JUST_PAST:
        raise BadInput(
            f"{key}: {format_utc(start)} is past, since it is now {format_utc(now)}. "
            "Give a later time, such as +2h, or `now`."
        )
    _require_within_reach(key, start, now)
    return max(start, now)


def admit_span(
    start_text: str, until: str | None, now: datetime, duration: int | None = None
) -> tuple[datetime, datetime]:
    """Return a start and an end. Without `until`, the end is `duration` seconds after the start."""
    start = admit_start("from", start_text, now)
    if until is None and duration is None:
        raise BadInput("until: is missing. Give the time at which it ends, such as +2d.")
    end = resolve_time(until, now) if until else start + timedelta(seconds=duration or 0)
    if end <= start:
        hint = (
            " A time such as +2h counts from now, and not from the start."
            if (until or "").startswith("+")
            else ""
        )
        raise BadInput(
            f"until: {format_utc(end)} is not after the start, {format_utc(start)}. Give a later time.{hint}"
        )
    _require_within_reach("until", end, now)
    return start, end


def _require_within_reach(key: str, moment: datetime, now: datetime) -> None:
    if moment - now > timedelta(seconds=limits.DURATION_SECONDS):
        raise BadInput(f"{key}: {format_utc(moment)} is over ten years away. Give an earlier time.")

"""Reads the times at which claims, reservations and maintenance windows start and end."""

from datetime import UTC, datetime, tzinfo

from slotwise.formats.fields import Field, quoted
from slotwise.formats.times import format_duration, format_utc, read_time
from slotwise.model.claim_changes import NEVER, NewEnd

NOW = "now"
_ANY_MOMENT = datetime(2000, 1, 1, tzinfo=UTC)


def read_until(field: Field, zone: tzinfo | None = None) -> str:
    """Read a request's end, and return it in one spelling: in UTC, or relative.

    A relative time stays relative, so that the same request is still the same when it is sent again later.
    """
    text, end = field.text().strip().lower(), read_time(field, _ANY_MOMENT, zone)
    if not (text.startswith(("+", "-")) or text == "now"):
        return format_utc(end)
    if end <= _ANY_MOMENT:
        raise field.error(f"{quoted(field.value)} is not in the future. Give a later time, such as +2h.")
    return f"+{format_duration(int((end - _ANY_MOMENT).total_seconds()))}"


def read_start(field: Field, zone: tzinfo | None = None) -> str:
    """Read a start, which may also be `now`."""
    return NOW if field.text().strip().lower() == NOW else read_until(field, zone)


def read_end(field: Field, zone: tzinfo | None = None) -> str:
    """Read a claim's new end, which may also be `never`."""
    return NEVER if field.text().strip().lower() == NEVER else read_until(field, zone)


def read_new_end(field: Field) -> NewEnd:
    field.allow_only_keys("until")
    return NewEnd(read_end(field["until"]))


def resolve_end(until: str, now: datetime) -> datetime | None:
    """Return the moment that one of these readers' results stands for, or None for `never`."""
    return None if until == NEVER else resolve_time(until, now)


def resolve_time(text: str, now: datetime) -> datetime:
    return read_time(Field(text, "the time"), now, None)

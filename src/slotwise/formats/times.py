"""Reads and writes durations and times, as people type them."""

import re
from datetime import UTC, datetime, timedelta, tzinfo

from slotwise.formats.fields import Field, quoted
from slotwise.model import limits

_SECONDS_BY_UNIT = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86400, "w": 7 * 86400}
_DURATION = re.compile(r"(\d{1,10})\s*([smhdw]?)", re.ASCII)
_RELATIVE_TIME = re.compile(r"([+-]?)(\d{1,10}\s*[smhdw])", re.ASCII)


def read_duration(field: Field) -> int:
    """Read a positive duration such as `90`, `15m` or `30d`, and return it in seconds."""
    if match := _DURATION.fullmatch(field.text().strip().lower()):
        number, unit = match.groups()
        seconds = int(number) * _SECONDS_BY_UNIT[unit]
        if 0 < seconds <= limits.DURATION_SECONDS:
            return seconds
    raise field.error(
        f"{quoted(field.value)} is no duration up to ten years. Write it like 90s, 15m, 12h or 30d."
    )


def format_duration(seconds: int) -> str:
    """Write a duration as `read_duration` takes it, in the largest unit up to days that divides it."""
    unit = next(unit for unit in "dhms" if seconds % _SECONDS_BY_UNIT[unit] == 0)
    return f"{seconds // _SECONDS_BY_UNIT[unit]}{unit}"


def format_utc(moment: datetime) -> str:
    """Write a time as `read_time` takes it, to the second."""
    return moment.astimezone(UTC).isoformat(timespec="seconds").replace("+00:00", "Z")


def read_time(field: Field, now: datetime, zone: tzinfo | None, *, allow_age: bool = False) -> datetime:
    """Read a time, past or future, and return it in UTC.

    It is RFC 3339, a date and time in `zone`, `now`, or relative to `now`, as `+2h` and `-7d` are. Without
    a `zone`, a time must name its own. With `allow_age`, `7d` means `-7d`.
    """
    text = field.text().strip().lower()
    if text == "now":
        return now
    if match := _RELATIVE_TIME.fullmatch(text):
        sign, duration = match.groups()
        if not (sign or allow_age):
            raise field.error(
                f"{quoted(field.value)} is ambiguous. "
                f"Write +{duration} for that long from now, or -{duration} for that long ago."
            )
        span = timedelta(seconds=read_duration(Field(duration, field.source, field.parent, field.key)))
        return now + span if sign == "+" else now - span
    try:
        moment = datetime.fromisoformat(text.upper().replace(" UTC", "Z"))
        return (moment if moment.tzinfo else _in_zone(field, moment, zone)).astimezone(UTC)
    except (ValueError, OverflowError):
        raise field.error(
            f"{quoted(field.value)} is no time. Write it like 2030-01-31T14:00Z, +2h or -7d."
        ) from None


def _in_zone(field: Field, wall_time: datetime, zone: tzinfo | None) -> datetime:
    """Give a date and time its zone, unless that leaves open which moment is meant."""
    if zone is None:
        raise field.error(
            f"{quoted(field.value)} has no zone. Add Z or an offset, as in {wall_time.isoformat()}Z."
        )
    before, after = (wall_time.replace(tzinfo=zone, fold=fold) for fold in (0, 1))
    if before.utcoffset() != after.utcoffset():
        problem = "comes twice" if before.timestamp() < after.timestamp() else "is skipped"
        raise field.error(
            f"{quoted(field.value)} {problem} when the clocks change. "
            f"Write {before.isoformat()} or {after.isoformat()}."
        )
    return before

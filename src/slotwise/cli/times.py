"""Reads and echoes the times that people give to commands, by this machine's clock and in its zone."""

from datetime import UTC, datetime, timedelta, tzinfo
from typing import Annotated

from cyclopts import Parameter

TimeOption = Annotated[str | None, Parameter(allow_leading_hyphen=True)]
"""An option that takes a time. Without this, `-7d` would be read as another option."""


class LocalZone(tzinfo):
    """The zone that `TZ` or the system sets, with its changes of daylight saving."""

    def utcoffset(self, moment: datetime | None) -> timedelta | None:
        if moment is None:
            return None
        wall_time = moment.replace(tzinfo=None, microsecond=0)
        return wall_time.replace(tzinfo=UTC) - datetime.fromtimestamp(wall_time.timestamp(), UTC)

    def fromutc(self, moment: datetime) -> datetime:
        """Convert as the system does. The inherited method needs `dst`, which the system does not tell."""
        return datetime.fromtimestamp(moment.replace(tzinfo=UTC).timestamp()).replace(tzinfo=self)

    def dst(self, moment: datetime | None) -> None:
        return None

    def tzname(self, moment: datetime | None) -> None:
        return None


def read_time_option(text: str, flag: str, *, allow_age: bool = False) -> datetime:
    """Read an option's time, past or future, and return it in UTC. `flag` names the option in an error."""
    from slotwise.formats.fields import Field
    from slotwise.formats.times import read_time

    return read_time(Field(text, flag), datetime.now(UTC), LocalZone(), allow_age=allow_age)


def read_until_option(text: str) -> str:
    """Read `--until` as a request has it. A relative time is left for the server to resolve."""
    from slotwise.formats.ends import read_until
    from slotwise.formats.fields import Field

    return read_until(Field(text, "--until"), LocalZone())


def read_start_option(text: str, flag: str) -> str:
    """Read a start, which may also be `now`. A relative time is left for the server to resolve."""
    from slotwise.formats.ends import read_start
    from slotwise.formats.fields import Field

    return read_start(Field(text, flag), LocalZone())


def format_local_time(moment: datetime) -> str:
    """Return a time as the user's clock shows it, with its zone, such as `2030-01-31 15:00:00+01:00`."""
    return moment.astimezone().isoformat(" ", "seconds").replace("+00:00", "Z")

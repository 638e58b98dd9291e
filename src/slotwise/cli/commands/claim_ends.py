"""Holds the commands that move a claim's end: extend and shorten."""

from datetime import UTC, datetime
from typing import Annotated

from cyclopts import Parameter

from slotwise.cli.commands.claims import ClaimName
from slotwise.cli.options import ConnectionOptions, JsonFlag, Project
from slotwise.cli.output.listings import print_claim
from slotwise.cli.output.phrases import command_for
from slotwise.cli.output.terminal import print_json
from slotwise.cli.times import LocalZone, format_local_time
from slotwise.model.claims import Claim
from slotwise.model.errors import Refused

_NewEnd = Annotated[str, Parameter(allow_leading_hyphen=True)]
_NO_END = datetime.max.replace(tzinfo=UTC)


def extend(
    name: ClaimName,
    /,
    *,
    until: _NewEnd,
    as_json: JsonFlag = False,
    server: ConnectionOptions = ConnectionOptions(),
    project: Project = None,
) -> None:
    """Give a claim a later end.

    Args:
        until: A time such as "2030-01-31 14:00", or +2h for two hours from now, or never.
    """
    claim = _move_end(name, until, server, project, is_extension=True)
    (print_json if as_json else print_claim)(claim)


def shorten(
    name: ClaimName,
    /,
    *,
    until: _NewEnd,
    as_json: JsonFlag = False,
    server: ConnectionOptions = ConnectionOptions(),
    project: Project = None,
) -> None:
    """Give a claim an earlier end, or its first.

    Args:
        until: A time such as "2030-01-31 14:00", or +2h for two hours from now.
    """
    claim = _move_end(name, until, server, project, is_extension=False)
    (print_json if as_json else print_claim)(claim)


def _move_end(
    name: str, until: str, server: ConnectionOptions, project: str | None, *, is_extension: bool
) -> Claim:
    """Move an end only in the direction that was meant, since `+2h` is easily taken for two hours more."""
    from slotwise.formats.ends import read_end, resolve_end
    from slotwise.formats.fields import Field

    until = read_end(Field(until, "--until"), LocalZone())
    with server.connect(project) as client:
        claim = client.get_claim(name)
        old_end, new_end = claim.until or _NO_END, resolve_end(until, datetime.now(UTC)) or _NO_END
        if new_end < old_end if is_extension else new_end > old_end:
            present = f"ends at {format_local_time(claim.until)}" if claim.until else "has no end"
            other = "shorten" if is_extension else "extend"
            raise Refused(
                f"Claim {name!r} {present}, so that would {other} it. "
                f"If you mean to, run: {command_for(claim, other, '--until', until)}"
            )
        return client.set_end(name, until)

"""Words the short phrases and the commands to copy that tables and messages share."""

import os
import shlex
from collections.abc import Iterable, Iterator, Mapping
from datetime import datetime

from slotwise.model.answers import Count
from slotwise.model.claims import DEFAULT_PROJECT, Assignment, Claim
from slotwise.model.events import Units
from slotwise.model.fixes import Fix
from slotwise.model.hosts import Offer
from slotwise.model.requests import Need
from slotwise.model.reservations import ReservationStatus
from slotwise.model.summaries import move_options

_NAMES_SHOWN = 3


def class_and_type(units: Assignment | Count | Need | Offer | Units) -> str:
    return f"{units.resource_class}:{units.type}" if units.type else units.resource_class


def abridged_list(names: Iterable[str]) -> str:
    """Return the first few distinct names and how many more there are, such as `a,b,c +61`."""
    unique = list(dict.fromkeys(names))
    more = f" +{len(unique) - _NAMES_SHOWN}" if len(unique) > _NAMES_SHOWN else ""
    return ",".join(unique[:_NAMES_SHOWN]) + more


def names_by_reason(reason_by_name: Mapping[str, str]) -> dict[str, list[str]]:
    """Turn the mapping round, so that a reason which many share is said once."""
    grouped: dict[str, list[str]] = {}
    for name, reason in reason_by_name.items():
        grouped.setdefault(reason, []).append(name)
    return grouped


def commands_for(fix: Fix) -> Iterator[str]:
    """Yield the commands that carry out a fix which moves or releases claims."""
    for affected in fix.claims:
        yield format_command(fix.kind, affected.project, affected.claim, move_options(affected))
        if fix.kind == "move":
            yield format_command("move", affected.project, affected.claim, ["--confirm"])


def command_for(subject: Claim | ReservationStatus, command: str, *options: str) -> str:
    """Return a command to copy for a claim or a reservation, such as `slotwise show train --full`."""
    return format_command(command, subject.project, subject.name, options)


def format_command(command: str, project: str | None, name: str, options: Iterable[str]) -> str:
    """Return a command line. It names the project, unless the command would use that anyway."""
    words = ["slotwise", command, name, *options]
    if project and project != (os.environ.get("SLOTWISE_PROJECT") or DEFAULT_PROJECT):
        words += ("--project", project)
    return shlex.join(words)


def format_time(moment: datetime | None) -> str:
    return f"{moment:%Y-%m-%d %H:%M:%S}Z" if moment else ""

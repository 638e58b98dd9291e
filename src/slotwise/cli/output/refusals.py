"""Prints a refusal, with the changes that would get the request granted."""

from collections.abc import Callable
from contextlib import suppress
from datetime import datetime

from slotwise.cli.output.terminal import print_error, warn
from slotwise.cli.times import format_local_time
from slotwise.model.errors import Refused, SlotwiseError
from slotwise.model.fixes import Fixes


def print_refusal(refusal: Refused, find_fixes: Callable[[], Fixes], *, as_json: bool) -> None:
    """Print a refusal and then, for people, its fixes. The refusal comes first, since fixes can take long."""
    print_error(refusal, as_json=as_json)
    if as_json:
        return
    with suppress(SlotwiseError):
        for fix in find_fixes().fixes:
            warn(f"fix: {fix.detail}")


def print_early_refusal(refusal: Refused, start: datetime, queuing_command: str | None) -> None:
    """Print the refusal of a claim that comes before its reservation's start, and how to wait for that.

    There is no `queuing_command` if the request is a file, which takes no other options.
    """
    print_error(refusal, as_json=False)
    advice = "run:" if queuing_command else "add `queue: true` to the file."
    warn(f"To wait for {format_local_time(start)}, {advice}")
    if queuing_command:
        warn(f"  {queuing_command}")

"""The command that replays a trace."""

import sys
from functools import partial
from pathlib import Path
from typing import Annotated, get_args

from cyclopts import Parameter

from slotwise.cli.fleets import FleetOptions
from slotwise.cli.options import File, Json, read_bytes, source_of
from slotwise.cli.output import print_json, print_table, say
from slotwise.model.errors import BadInput
from slotwise.model.requests import Policy


def simulate(
    trace: File,
    /,
    *,
    policy: Annotated[tuple[Policy, ...], Parameter(help="Only this one. May repeat.")] = (),
    plot: Annotated[Path | None, Parameter(help="Also draw it into this SVG file.")] = None,
    what_if: FleetOptions = FleetOptions(),
    as_json: Json = False,
) -> None:
    """Replay a trace of requests on a fleet, and plot allocation and stranding for each policy.

    Args:
        trace: CSV with the columns at, duration and needs; or a YAML or JSON list of requests.
    """
    from rich.console import Console
    from rich.progress import Progress

    from slotwise.cli.plots import sparkline, svg
    from slotwise.commands.sandbox import Sandbox
    from slotwise.commands.simulation import replay
    from slotwise.documents.traces import read_trace

    arrivals, start = read_trace(read_bytes(trace), source_of(trace)), what_if.sandbox()
    with Progress(console=Console(stderr=True), transient=True, disable=not sys.stderr.isatty()) as progress:
        bars = {own: progress.add_task(own, total=len(arrivals)) for own in policy or get_args(Policy)}
        runs = [
            replay(Sandbox(start.fleet.copy(), start.now), arrivals, own, partial(progress.advance, bar))
            for own, bar in bars.items()
        ]
    if as_json:
        print_json(runs)
    else:
        rows = (
            (own.policy, own.granted, own.refused, own.still_waiting, f"{own.longest_wait} s") for own in runs
        )
        print_table(("POLICY", "GRANTED", "REFUSED", "WAITING", "LONGEST WAIT"), rows)
        say()
        series = [
            (what, run.policy, [getattr(own, what) for own in run.samples])
            for what in ("allocated", "stranded")
            for run in runs
        ]
        lines = (
            (what, name, sparkline(values), f"{sum(values) / len(values):.1%}", f"{values[-1]:.1%}")
            for what, name, values in series
        )
        print_table(("DEVICES", "POLICY", "OVER THE TRACE, 0 TO 100%", "MEAN", "LAST"), lines)
    try:
        if plot:
            plot.write_text(svg(runs), encoding="utf-8")
    except OSError as error:
        raise BadInput(f"{plot}: cannot be written: {error.strerror}. Name another file.") from None

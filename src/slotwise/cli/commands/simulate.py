"""Holds the command that replays a trace."""

import sys
from functools import partial
from itertools import product
from pathlib import Path
from typing import Annotated, get_args

from cyclopts import Parameter

from slotwise.assembly.option_files import display_name, read_bytes
from slotwise.cli.fleet_files import FleetOptions
from slotwise.cli.options import FileOrStdin, JsonFlag
from slotwise.cli.output.terminal import print_json
from slotwise.model.errors import BadInput
from slotwise.model.requests import Policy


def simulate(
    trace: FileOrStdin,
    /,
    *,
    policy: Annotated[tuple[Policy, ...], Parameter(help="Only this one. May repeat.")] = (),
    backfill: Annotated[
        bool, Parameter(negative="", help="Also replay it with every row's duration known.")
    ] = False,
    plot: Annotated[Path | None, Parameter(help="Also draw it into this SVG file.")] = None,
    what_if: FleetOptions = FleetOptions(),
    as_json: JsonFlag = False,
) -> None:
    """Replay a trace of requests on a fleet, and show each policy's waits, usage and refusals.

    Args:
        trace: CSV with the columns at, duration and needs; or a YAML or JSON list of requests.
    """
    from rich.console import Console
    from rich.progress import Progress

    from slotwise.cli.output.plots import draw_svg
    from slotwise.cli.output.simulation_report import print_runs
    from slotwise.formats.traces import read_trace
    from slotwise.planning.sandbox import Sandbox
    from slotwise.planning.simulation.replay import replay

    arrivals = read_trace(read_bytes(trace), display_name(trace))
    initial = what_if.build_sandbox()
    scenarios = list(
        product(dict.fromkeys(policy or get_args(Policy)), (False, True) if backfill else (False,))
    )
    with Progress(console=Console(stderr=True), transient=True, disable=not sys.stderr.isatty()) as progress:
        bar = progress.add_task("Replaying", total=len(arrivals) * len(scenarios))
        runs = [
            replay(
                Sandbox(initial.fleet.copy(), initial.now),
                arrivals,
                policy_name,
                partial(progress.advance, bar),
                backfill=knows_durations,
            )
            for policy_name, knows_durations in scenarios
        ]
    if as_json:
        print_json(runs)
    else:
        print_runs(runs)
    try:
        if plot:
            plot.write_text(draw_svg(runs), encoding="utf-8")
    except OSError as error:
        raise BadInput(f"{plot}: cannot be written: {error.strerror}. Name another file.") from None

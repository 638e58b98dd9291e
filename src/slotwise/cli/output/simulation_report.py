"""Prints a simulation's results as tables and sentences."""

from collections.abc import Sequence

from rich.console import Console

from slotwise.cli.output.plots import sparkline
from slotwise.cli.output.terminal import print_line, print_table
from slotwise.model.answers import UNIT_STATES
from slotwise.planning.simulation.results import SHARE_NAMES, OutcomeCause, SimulationRun
from slotwise.scheduler.refusals.phrases import count_with_noun, join_with_and

_HEADING_BY_OUTCOME = {"refused": "Refused", "undecided": "Undecided", "still_waiting": "Still waiting"}


def print_runs(runs: Sequence[SimulationRun]) -> None:
    _print_outcomes(runs)
    print_line()
    if runs[0].seconds:
        print_line(
            f"Means are over the {_format_duration(runs[0].seconds)} from the start to the last arrival."
        )
    else:
        print_line(
            "Every row arrives at 0s, so these are of that moment. Give rows an `at` to see time pass."
        )
    _print_device_usage(runs)
    print_line()
    _print_mean_units(runs)
    for outcome, heading in _HEADING_BY_OUTCOME.items():
        _print_causes(runs, outcome, heading)


def _print_outcomes(runs: Sequence[SimulationRun]) -> None:
    headers = (
        "POLICY",
        "GRANTED",
        "REFUSED",
        "UNDECIDED",
        "WAITING",
        "MEAN WAIT",
        "MEDIAN",
        "P95",
        "LONGEST",
    )
    rows = (
        (
            *(run.label, run.granted, run.refused, run.undecided, run.still_waiting),
            *map(_format_duration, (run.mean_wait, run.median_wait, run.p95_wait, run.longest_wait)),
        )
        for run in runs
    )
    print_table(headers, rows)
    if any(run.still_waiting for run in runs):
        print_line("Waits include the rows that are still waiting, as far as the last arrival.")
    for run in (run for run in runs if run.told_a_start):
        print_line(
            f"With {run.label}, a start was told to {count_with_noun(run.told_a_start, 'waiting row')}, "
            f"and {run.started_late or 'none'} started later."
        )


def _print_device_usage(runs: Sequence[SimulationRun]) -> None:
    usages = [(run, run.devices) for run in runs if run.devices]
    if not usages:
        print_line("The fleet has no devices of the classes that the trace asks for.")
        return
    ascii_only = Console().options.ascii_only
    rows = (
        (
            name,
            run.label,
            sparkline([getattr(sample, name) for sample in run.samples], ascii_only=ascii_only),
            *(_format_percent(getattr(shares, name)) for shares in (usage.mean, usage.peak, usage.last)),
        )
        for name in SHARE_NAMES
        for run, usage in usages
    )
    print_table(("DEVICES", "POLICY", "OVER TIME", "MEAN", "PEAK", "LAST"), rows)
    if (judged_by := usages[0][1].judged_by) < 1:
        print_line(
            f"Fragmentation is judged by the commonest requests: "
            f"{_format_percent(judged_by)} of all replicas."
        )
    if not all(usage.exact for _, usage in usages):
        print_line("Some searches were cut short, so more may be fragmented.")


def _print_mean_units(runs: Sequence[SimulationRun]) -> None:
    columns = ("total", *UNIT_STATES)
    rows = [
        (units.resource_class, run.label, *(_format_amount(getattr(units, column)) for column in columns))
        for run in runs
        for units in run.units
    ]
    print_table(("MEAN UNITS", "POLICY", *map(str.upper, columns)), sorted(rows, key=lambda row: row[0]))


def _print_causes(runs: Sequence[SimulationRun], outcome: str, heading: str) -> None:
    """Print why rows had an outcome, such as `refused`. Policies with the same causes share one list."""
    policies_by_causes: dict[tuple[int, tuple[OutcomeCause, ...]], list[str]] = {}
    for run in runs:
        if total := getattr(run, outcome):
            policies_by_causes.setdefault((total, run.causes[outcome]), []).append(run.label)
    for (total, causes), policies in policies_by_causes.items():
        print_line()
        print_line(f"{heading}, with {join_with_and(policies)}:")
        for cause in causes:
            example = cause.row if cause.count == 1 else f"such as {cause.row}"
            print_line(f"  {count_with_noun(cause.count, 'row')}, {example} ({cause.wanted}): {cause.detail}")
        if unlisted_count := total - sum(cause.count for cause in causes):
            print_line(f"  {count_with_noun(unlisted_count, 'more row')}, for other causes.")


def _format_duration(seconds: float | None) -> str | None:
    """Return a duration in a form such as `1h30m`."""
    if seconds is None:
        return None
    if 0 < seconds < 1:
        return "<1s"
    minutes, leftover_seconds = divmod(round(seconds), 60)
    parts = zip((*divmod(minutes, 60), leftover_seconds), "hms", strict=True)
    return "".join(f"{amount}{unit}" for amount, unit in parts if amount) or "0s"


def _format_percent(share: float) -> str:
    """Return a share as a percentage. Rounding never makes a little look like none, or most like all."""
    if 0 < share < 0.001:
        return "<0.1%"
    return ">99.9%" if 0.999 < share < 1 else f"{share:.1%}"


def _format_amount(units: float) -> str:
    return "<0.01" if 0 < units < 0.01 else f"{units:.2f}".rstrip("0").rstrip(".")

"""Prints the fleet's levels, and what importing a fabric would change."""

from slotwise.cli.output.terminal import format_table, print_line, warn
from slotwise.model.fabric_imports import FabricDiff
from slotwise.model.fabrics import Fabric
from slotwise.model.summaries import list_some

_HOSTS_SHOWN = 20


def print_levels(fabric: Fabric) -> None:
    if fabric.levels:
        print_line(f"The fleet's levels are: {', '.join(fabric.levels)}.")
    else:
        print_line("The fleet has no levels. Set them, as in: slotwise fabric levels spine leaf")


def print_diff(diff: FabricDiff, *, full: bool) -> None:
    """Print a diff. Unless it is to be `full`, long lists are cut short."""
    levels, old_levels = ", ".join(diff.levels), ", ".join(diff.old_levels) or "none"
    print_line(
        f"Levels: {levels}, as now" if diff.levels == diff.old_levels else f"Levels: {old_levels} -> {levels}"
    )
    if diff.domains:
        print_line(f"Domains: {', '.join(f'{level} {count:,}' for level, count in diff.domains.items())}")
    print_line(
        f"Hosts to label: {len(diff.changes):,} of the {diff.matched_hosts:,} in both the file and the fleet"
    )
    if shown := diff.changes if full else diff.changes[:_HOSTS_SHOWN]:
        rows = ([change.host, *map(change.describe, diff.levels)] for change in shown)
        print(*format_table([["HOST", *map(str.upper, diff.levels)], *rows], indent=2), sep="\n")
    if len(shown) < len(diff.changes):
        print_line(f"  and {len(diff.changes) - len(shown):,} more, which --full lists")
    for heading, names in diff.name_lists().items():
        print_line(f"{heading}: {list_some(names, len(names) if full else _HOSTS_SHOWN)}")
    for note in diff.notes:
        warn(f"note: {note}")

"""Prints what projects hold, and what binds them."""

from collections.abc import Iterator, Sequence

from slotwise.cli.output.terminal import print_line, print_table
from slotwise.model.quotas import EVERY_PROJECT, MAX_DURATION, QuotaStatus

_HEADERS = ("PROJECT", "CLASS", "HELD", "LIMIT", "PRIORITY")


def print_quotas(quotas: Sequence[QuotaStatus]) -> None:
    """Print a row for each class of each project. Durations get a column only where one is set."""
    headers = (*_HEADERS, "MAX DURATION") if any(quota.max_duration for quota in quotas) else _HEADERS
    rows = (row[: len(headers)] for quota in quotas for row in _rows(quota))
    print_table(headers, rows, "No project has a quota, or holds anything.")
    for quota in quotas:
        if quota.exempt:
            print_line(f"Project {quota.project} is exempt from the default quota.")
        for key, warning in quota.warnings.items():
            if key not in quota.inherited:
                print_line(f"Warning for {_owner(quota)}: {warning}")


def _rows(quota: QuotaStatus) -> Iterator[tuple[object, ...]]:
    from slotwise.formats.times import format_duration

    def with_origin(key: str, value: object) -> object:
        return f"{value} (default)" if key in quota.inherited else value

    is_default = quota.project == EVERY_PROJECT
    duration = with_origin(MAX_DURATION, format_duration(quota.max_duration)) if quota.max_duration else None
    for key in sorted(quota.limits.keys() | quota.used.keys()) or [""]:
        held = None if is_default else quota.used.get(key, 0)
        yield _owner(quota), key, held, with_origin(key, quota.limits.get(key)), quota.priority, duration


def _owner(quota: QuotaStatus) -> str:
    return "(default)" if quota.project == EVERY_PROJECT else quota.project

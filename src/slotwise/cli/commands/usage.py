"""Holds the commands that show usage, and that label claims for it."""

import sys
from datetime import UTC, datetime, timedelta
from typing import Annotated, Literal

from cyclopts import Parameter

from slotwise.cli.commands.claims import ClaimName
from slotwise.cli.options import ClassFilter, ConnectionOptions, JsonFlag, Project
from slotwise.cli.output.terminal import print_json, print_line, print_table, warn
from slotwise.cli.times import LocalZone, TimeOption, format_local_time
from slotwise.model.errors import BadInput
from slotwise.model.usage import Usage, format_labels


def usage(
    *,
    start: Annotated[TimeOption, Parameter(name="--from")] = None,
    end: Annotated[TimeOption, Parameter(name="--to")] = None,
    by: tuple[str, ...] = (),
    every: str | None = None,
    project: str | None = None,
    resource_class: ClassFilter = None,
    output_format: Annotated[Literal["table", "csv", "json"], Parameter(name="--format")] = "table",
    as_json: JsonFlag = False,
    server: ConnectionOptions = ConnectionOptions(),
) -> None:
    """Show who held what for how long, in unit-hours, with the claims that are still held.

    Args:
        start: A time such as 2030-01-01, or -7d. Default: the start of the month
        end: Likewise. Default: now
        by: Some of project, claim, label, label:KEY, class, type and model, with commas. Default: project
        every: Show each interval of this length, such as 1d.
        project: Only this project's. Default: all that the token may see
        output_format: csv is for spreadsheets.
    """
    from slotwise.formats.fields import Field
    from slotwise.formats.usage import read_usage_query, usage_csv

    if as_json and output_format == "csv":
        raise BadInput("--json and --format csv ask for two formats. Give one.")
    options = {"from": start, "to": end, "by": list(by), "every": every, "class": resource_class}
    query = read_usage_query(
        lambda name: Field(options[name], f"--{name}"), datetime.now(UTC), LocalZone(), project
    )
    with server.connect(project) as client:
        answer = client.usage(
            start=query.start,
            end=query.end if end else None,
            by=query.by,
            every=timedelta(seconds=query.every_seconds) if query.every_seconds else None,
            resource_class=query.resource_class,
        )
    if as_json or output_format == "json":
        print_json(answer)
    elif output_format == "csv":
        sys.stdout.buffer.write(usage_csv(answer, format_local_time).encode())
    else:
        _print_usage(answer, with_intervals=bool(every))
    if answer.counted_since:
        since = format_local_time(answer.counted_since)
        warn(f"Usage before {since} is not known: the ledger was upgraded to count it then.")


def relabel(
    name: ClaimName,
    /,
    *labels: Annotated[str, Parameter(help="KEY=VALUE to set, or KEY- to remove.")],
    as_json: JsonFlag = False,
    server: ConnectionOptions = ConnectionOptions(),
    project: Project = None,
) -> None:
    """Change a claim's labels. What it has used so far stays under the old ones."""
    from slotwise.formats.claim_labels import labels_document

    if not labels:
        raise BadInput("No label is given. Write team=vision to set one, or team- to remove one.")
    changes = labels_document(labels, may_remove=True)
    with server.connect(project) as client:
        claim = client.relabel(name, changes)
    if as_json:
        print_json(claim)
    else:
        print_line(f"Labels of {name}: {format_labels(claim.labels) or 'none'}")


def _print_usage(answer: Usage, *, with_intervals: bool) -> None:
    from slotwise.formats.usage import usage_columns

    print_line(f"From {format_local_time(answer.start)} to {format_local_time(answer.end)}")
    columns = usage_columns(answer)
    if with_intervals:
        columns = {"from": lambda row: format_local_time(row.start), **columns}
    names = (name.partition(":") for name in columns)  # A label's key keeps its case.
    print_table(
        [*(name.upper() + colon + key for name, colon, key in names), "UNIT-HOURS"],
        ([*(cell(row) for cell in columns.values()), f"{row.unit_hours:,.3f}"] for row in answer.rows),
        "Nothing was held in that time.",
    )

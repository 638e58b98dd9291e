"""This page plots usage over time and lists its totals, which can be downloaded as CSV."""

import asyncio
from datetime import UTC

from starlette.responses import Response

from slotwise.console.rendering import format_time
from slotwise.console.request_context import ROWS, ConsoleContext
from slotwise.console.route_declaration import SECURITY_HEADERS, ConsoleRoute, PageContent
from slotwise.console.search import natural_order
from slotwise.console.urls import url
from slotwise.console.usage_plot import UsagePlot, interval_seconds, plot_usage
from slotwise.formats.usage import read_usage_query, usage_columns, usage_csv
from slotwise.model.errors import BadInput
from slotwise.model.usage import Usage, UsageQuery, UsageRow
from slotwise.server import operations


async def show_usage(context: ConsoleContext) -> PageContent:
    try:
        query = _read_query(context)
        totals = await context.services.usage.usage(query)
        plotted_class = _leading_class(totals)
        plot = await _plot(context, query._replace(resource_class=plotted_class)) if plotted_class else None
    except BadInput as error:
        return PageContent("usage", {"problem": error.detail}, 400)
    start = context.first_row
    rows = await asyncio.to_thread(_rows_by_name, totals)
    values = {
        "problem": None,
        "usage": totals,
        "plotted_class": plotted_class,
        "plot": plot,
        "columns": list(usage_columns(totals)),
        "rows": rows[start : start + ROWS],
        "start": start,
    }
    return PageContent("usage", values)


async def download_usage(context: ConsoleContext) -> Response:
    totals = await context.services.usage.usage(_read_query(context))
    text = await asyncio.to_thread(usage_csv, totals, format_time)
    headers = SECURITY_HEADERS | {"Content-Disposition": 'attachment; filename="usage.csv"'}
    # Without a byte-order mark, Excel does not read the file as UTF-8.
    return Response(text.encode("utf-8-sig"), headers=headers, media_type="text/csv")


def _read_query(context: ConsoleContext) -> UsageQuery:
    project = context.project if context["project"] else context.caller.project
    query = read_usage_query(context.__getitem__, operations.exact_now(), UTC, project)
    return query._replace(every_seconds=None)


def _rows_by_name(totals: Usage) -> list[tuple[list[str | None], float]]:
    """Return the cells and the unit-hours of each row, in the natural order of the cells."""
    columns = usage_columns(totals).values()
    rows = [([cell(row) for cell in columns], row.unit_hours) for row in totals.rows]
    return sorted(rows, key=lambda row: [natural_order(cell or "") for cell in row[0]])


def _leading_class(totals: Usage) -> str | None:
    """Choose the class to plot: one of GPUs, if any was held."""
    classes = {row.resource_class for row in totals.rows}
    return min(classes, key=lambda name: ("GPU" not in name, name), default=None)


async def _plot(context: ConsoleContext, query: UsageQuery) -> UsagePlot:
    """Plot the query's one class. Claims are too many to tell apart, so they are plotted by project."""
    by = tuple(name for name in query.by if name != "claim")
    usage = await context.services.usage.usage(
        query._replace(by=by, every_seconds=interval_seconds(query.end - query.start))
    )
    cells = [cell for name, cell in usage_columns(usage).items() if name != "class" or len(by) == 1]

    def series_of(row: UsageRow) -> str:
        return " · ".join(cell(row) or "none" for cell in cells)

    return await asyncio.to_thread(plot_usage, usage, series_of)


ROUTES = (
    ConsoleRoute("GET", url("usage"), show_usage),
    ConsoleRoute("GET", url("usage.csv"), download_usage),
)

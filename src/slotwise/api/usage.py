"""This route says what claims have held, and for how long."""

from datetime import UTC

from slotwise.api.request_context import NativeContext
from slotwise.api.route_declaration import NativeRoute
from slotwise.formats.usage import read_usage_query
from slotwise.model.usage import DIMENSIONS, Usage
from slotwise.server import operations
from slotwise.server.http.replies import Reply
from slotwise.server.http.roles import VIEWERS


async def get_usage(context: NativeContext) -> Reply:
    """Unit-hours, with those of the claims that are still held."""
    project = context.caller.project or context.query["project"].optional_text()
    query = read_usage_query(context.query.__getitem__, operations.exact_now(), UTC, project)
    return Reply(200, await context.services.usage.usage(query))


_QUERY = {
    "from": "A time, as in RFC 3339, or relative, such as `-7d`. Default: the start of the month, in UTC.",
    "to": "Likewise. Default, and latest: now.",
    "by": f"Some of {', '.join(DIMENSIONS)} and `label:KEY`, with commas. Default: project.",
    "every": "Cut the time into intervals of this length, such as `1d`.",
    "project": "Only of this project.",
    "class": "Only of this class.",
}

ROUTES = (
    NativeRoute("GET", "/v1/usage", get_usage, {200: "The usage."}, None, Usage, _QUERY, roles=VIEWERS),
)

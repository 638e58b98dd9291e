"""Through these routes, an agent fetches its orders and reports on them."""

from slotwise.api.request_context import NativeContext
from slotwise.api.route_declaration import HOST_PATH, WAIT_PARAMETER, NativeRoute
from slotwise.formats.maintenance import read_progress
from slotwise.model.access import BOOKMARK_HEADER
from slotwise.model.orders import Orders, Progress
from slotwise.server import agent_sync
from slotwise.server.http.replies import Reply
from slotwise.server.http.roles import HOST_REPORTERS


async def get_orders(context: NativeContext) -> Reply:
    """What a host's agent is to do. With `wait`, only once that differs from the version `after`."""
    known_version = context.query["after"].optional_text()
    orders = await agent_sync.wait_for_orders(
        context.ledger, context.services.watchdog, context.host_name, known_version, context.wait_seconds
    )
    return await _reply_with_bookmark(context, orders)


async def put_progress(context: NativeContext) -> Reply:
    """An agent's heartbeat, with how each order stands."""
    progress = await context.parse_body(read_progress)
    orders = await agent_sync.receive_heartbeat(
        context.ledger, context.services.watchdog, context.host_name, progress
    )
    return await _reply_with_bookmark(context, orders)


async def _reply_with_bookmark(context: NativeContext, orders: Orders) -> Reply:
    bookmark = await context.services.bookmarks.issue()
    return Reply(200, orders, {BOOKMARK_HEADER: bookmark} if bookmark else {})


_ORDERS_STATUS = {200: "The orders."}
_AFTER_PARAMETER = {"after": "The `version` that the agent has."}
_HEADERS = {BOOKMARK_HEADER: "Those of earlier replies, with commas. They show if the ledger has gone back."}

ROUTES = (
    NativeRoute(
        "GET",
        f"{HOST_PATH}/orders",
        get_orders,
        _ORDERS_STATUS,
        None,
        Orders,
        WAIT_PARAMETER | _AFTER_PARAMETER,
        _HEADERS,
        roles=HOST_REPORTERS,
    ),
    NativeRoute(
        "PUT",
        f"{HOST_PATH}/progress",
        put_progress,
        _ORDERS_STATUS,
        Progress,
        Orders,
        headers=_HEADERS,
        roles=HOST_REPORTERS,
    ),
)

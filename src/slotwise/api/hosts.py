"""These routes report, show and maintain hosts and their devices."""

from slotwise.api import lists
from slotwise.api.request_context import NativeContext
from slotwise.api.route_declaration import HOST_PATH, PROJECT_PARAMETER, NativeRoute
from slotwise.formats.fields import Field
from slotwise.formats.hosts import read_host, read_label_change
from slotwise.formats.maintenance import read_adoption, read_cordon, read_dedication, read_restoration
from slotwise.ledger import dedications, maintenance
from slotwise.ledger.hosts import require_known_host
from slotwise.model.access import REPEAT_HEADER
from slotwise.model.answers import DeviceStatus, HostStatus, Page
from slotwise.model.claims import Claim
from slotwise.model.errors import BadInput, Changed
from slotwise.model.hosts import Adoption, Cordon, Dedication, Host, LabelChange, Restoration
from slotwise.server import operations
from slotwise.server.http.replies import Reply
from slotwise.server.http.roles import HOST_REPORTERS, VIEWERS
from slotwise.server.report_digests import report_digest
from slotwise.views.documents import host_view_by_name
from slotwise.views.visibility import as_seen_by


async def report_host(context: NativeContext) -> Reply:
    """Report a host. This replaces its last report, but ends no claim and drops no label."""
    body, forget_absent = await context.read_body(), context.query["forget_absent"].boolean()
    name, digest = context.path_params["name"], report_digest(body)
    if (repeat := context.header(REPEAT_HEADER)) and Field(repeat, REPEAT_HEADER).boolean():
        if status := await operations.confirm_report(context.ledger, name, digest):
            return Reply(200, status)
        raise Changed(f"This is not known to be the host's last report. Send it without {REPEAT_HEADER}.")
    if status := await operations.repeat_report(context.ledger, name, digest):
        return Reply(200, status)
    host = await context.parse(body, read_host)
    if host.name != context.name:
        raise BadInput(
            f"the body: name: is {host.name!r}, but the path says {context.name!r}. Make them equal."
        )
    status, is_new = await operations.report_host(
        context.ledger, host, forget_absent=forget_absent, digest=digest
    )
    return Reply(201 if is_new else 200, status)


async def get_host(context: NativeContext) -> Reply:
    """Show a host."""
    fleet, project = context.ledger.fleet, context.caller.project
    status = host_view_by_name(fleet, require_known_host(fleet, context.host_name, project))
    return Reply(200, as_seen_by(status, project))


async def label_host(context: NativeContext) -> Reply:
    """Set or remove attributes and traits that survive reports."""
    return Reply(
        200,
        await operations.label_host(
            context.ledger, context.host_name, await context.parse_body(read_label_change)
        ),
    )


async def remove_host(context: NativeContext) -> Reply:
    """Remove a host on which nothing is held."""
    await operations.remove_host(context.ledger, context.host_name)
    return Reply(204)


async def cordon(context: NativeContext) -> Reply:
    """Keep new claims off a host, or one of its devices. No claim is ended."""
    host, requested = context.host_name, await context.parse_body(read_cordon)
    await context.ledger.change(
        lambda fleet: maintenance.cordon(fleet, host, requested, f"by {context.caller.name}")
    )
    return Reply(204)


async def uncordon(context: NativeContext) -> Reply:
    """Lift a cordon, and end any maintenance window that is under way."""
    host, device = context.host_name, context.query["device"].optional_text()
    await context.ledger.change(lambda fleet: maintenance.uncordon(fleet, host, device, operations.now()))
    return Reply(204)


async def dedicate(context: NativeContext) -> Reply:
    """Set a host aside for some projects, in place of any that it had. No claim is ended."""
    host, dedication = context.host_name, await context.parse_body(read_dedication)
    await context.ledger.change(lambda fleet: dedications.dedicate(fleet, host, dedication))
    return Reply(204)


async def undedicate(context: NativeContext) -> Reply:
    """Open a host to every project."""
    host = context.host_name
    await context.ledger.change(lambda fleet: dedications.dedicate(fleet, host, Dedication(())))
    return Reply(204)


async def restore_device(context: NativeContext) -> Reply:
    """End a device's quarantine."""
    host, restoration = context.host_name, await context.parse_body(read_restoration)
    await context.ledger.change(lambda fleet: maintenance.restore(fleet, host, restoration))
    return Reply(204)


async def adopt(context: NativeContext) -> Reply:
    """Turn occupied units into claims, without touching them."""
    return Reply(
        200,
        await operations.adopt_units(
            context.ledger, context.host_name, context.project, await context.parse_body(read_adoption)
        ),
    )


_NOT_FOUND = {404: "There is no such host, or device."}
_PAGE_STATUS, _HOST_STATUSES, _DONE_STATUSES = (
    {200: "A page."},
    {200: "The host."} | _NOT_FOUND,
    {204: "Done."} | _NOT_FOUND,
)
_REPORT_STATUSES = {200: "Replaced.", 201: "New.", 409: "`name_taken` or `in_use`", 412: "`changed`"}
_REPORT_HEADERS = {REPEAT_HEADER: "`true` stores nothing, and succeeds only if this was the last report."}
_REPORT_QUERY = {"forget_absent": "`true` lets the devices that it lacks go, and not be missing."}
_ADOPTION_STATUSES = {200: "The new claims.", 409: "`name_taken`"} | _NOT_FOUND

ROUTES = (
    NativeRoute(
        "GET",
        "/v1/hosts",
        lists.list_hosts,
        _PAGE_STATUS,
        None,
        Page[HostStatus],
        lists.HOST_QUERY,
        roles=VIEWERS,
    ),
    NativeRoute(
        "PUT",
        HOST_PATH,
        report_host,
        _REPORT_STATUSES,
        Host,
        HostStatus,
        _REPORT_QUERY,
        _REPORT_HEADERS,
        roles=HOST_REPORTERS,
    ),
    NativeRoute("GET", HOST_PATH, get_host, _HOST_STATUSES, reply_type=HostStatus, roles=(*VIEWERS, "agent")),
    NativeRoute("DELETE", HOST_PATH, remove_host, _DONE_STATUSES | {409: "`in_use`"}),
    NativeRoute("PATCH", f"{HOST_PATH}/labels", label_host, _HOST_STATUSES, LabelChange, HostStatus),
    NativeRoute("PUT", f"{HOST_PATH}/dedication", dedicate, _DONE_STATUSES, Dedication),
    NativeRoute("DELETE", f"{HOST_PATH}/dedication", undedicate, _DONE_STATUSES),
    NativeRoute("PUT", f"{HOST_PATH}/cordon", cordon, _DONE_STATUSES, Cordon),
    NativeRoute(
        "DELETE",
        f"{HOST_PATH}/cordon",
        uncordon,
        _DONE_STATUSES,
        query={"device": "The device's, not the host's."},
    ),
    NativeRoute(
        "POST",
        f"{HOST_PATH}/quarantine/end",
        restore_device,
        _DONE_STATUSES | {409: "`refused`"},
        Restoration,
    ),
    NativeRoute(
        "POST", f"{HOST_PATH}/adoption", adopt, _ADOPTION_STATUSES, Adoption, list[Claim], PROJECT_PARAMETER
    ),
    NativeRoute(
        "GET",
        "/v1/devices",
        lists.list_devices,
        _PAGE_STATUS | _NOT_FOUND,
        None,
        Page[DeviceStatus],
        lists.DEVICE_QUERY,
        roles=VIEWERS,
    ),
)

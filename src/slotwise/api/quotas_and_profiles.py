"""These routes list and set quotas, allowances and profiles."""

from slotwise.api.lists import PAGING, page_of_names
from slotwise.api.request_context import NativeContext
from slotwise.api.route_declaration import NativeRoute
from slotwise.formats.networks import read_allowance
from slotwise.formats.quotas import read_default_quota, read_quota
from slotwise.ledger import quotas_and_profiles
from slotwise.ledger.allowances import allowance_of, set_allowance
from slotwise.model.answers import Page
from slotwise.model.networks import Allowance, ProjectAllowance
from slotwise.model.profiles import Profile
from slotwise.model.quotas import EVERY_PROJECT, DefaultQuota, Quota, QuotaStatus
from slotwise.model.requests import Request
from slotwise.server.http.replies import Reply
from slotwise.server.http.roles import VIEWERS
from slotwise.state.quotas import known_projects, quota_status


async def list_quotas(context: NativeContext) -> Reply:
    """List the projects that have a quota, hold something or wait. A member sees its own."""
    fleet = context.ledger.fleet
    projects = [context.caller.project] if context.caller.project else known_projects(fleet)
    return page_of_names(context, projects, lambda project: quota_status(fleet, project))


async def put_quota(context: NativeContext) -> Reply:
    """Replace a project's quota. No claim is ended."""
    return await _set_quota(context, context.name, await context.parse_body(read_quota))


async def get_default_quota(context: NativeContext) -> Reply:
    """Show what binds the projects that have no limit of their own."""
    return Reply(200, quota_status(context.ledger.fleet, EVERY_PROJECT))


async def put_default_quota(context: NativeContext) -> Reply:
    """Replace the default quota. No claim is ended."""
    quota = await context.parse_body(read_default_quota)
    return await _set_quota(context, EVERY_PROJECT, None if quota == Quota() else quota)


async def remove_default_quota(context: NativeContext) -> Reply:
    """Lift the default quota."""
    await context.ledger.change(lambda fleet: quotas_and_profiles.set_quota(fleet, EVERY_PROJECT, None))
    return Reply(204)


async def _set_quota(context: NativeContext, project: str, quota: Quota | None) -> Reply:
    status = await context.ledger.change_and_read(
        lambda fleet: quotas_and_profiles.set_quota(fleet, project, quota),
        lambda fleet: quota_status(fleet, project),
    )
    return Reply(200, status)


async def remove_quota(context: NativeContext) -> Reply:
    """Remove a project's own quota, so that only the default binds it."""
    project = context.name
    await context.ledger.change(lambda fleet: quotas_and_profiles.set_quota(fleet, project, None))
    return Reply(204)


async def list_allowances(context: NativeContext) -> Reply:
    """List the network settings that projects may have. A member sees its own."""
    fleet = context.ledger.fleet
    projects = [context.caller.project] if context.caller.project else fleet.quotas
    allowances = {
        project: allowance for project in projects if (allowance := allowance_of(fleet, project)) is not None
    }
    return page_of_names(context, allowances, lambda project: ProjectAllowance(project, allowances[project]))


async def put_allowance(context: NativeContext) -> Reply:
    """Replace the network settings that a project may have. Its claims keep theirs."""
    project, allowance = context.name, await context.parse_body(read_allowance)
    await context.ledger.change(lambda fleet: set_allowance(fleet, project, allowance))
    return Reply(200, ProjectAllowance(project, allowance))


async def remove_allowance(context: NativeContext) -> Reply:
    """Remove a project's allowance, so that its members may ask for no network setting."""
    project = context.name
    await context.ledger.change(lambda fleet: set_allowance(fleet, project, None))
    return Reply(204)


async def list_profiles(context: NativeContext) -> Reply:
    """List profiles, by name."""
    profiles = context.ledger.fleet.profiles
    return page_of_names(context, profiles, lambda name: Profile(name, profiles[name]))


async def put_profile(context: NativeContext) -> Reply:
    """Keep a request under a name. Claims that were made from an earlier one stay as they are."""
    name, request = context.name, await context.parse_request()
    await context.ledger.change(lambda fleet: quotas_and_profiles.set_profile(fleet, name, request))
    return Reply(200, Profile(name, request))


async def remove_profile(context: NativeContext) -> Reply:
    """Remove a profile."""
    name = context.name
    await context.ledger.change(lambda fleet: quotas_and_profiles.set_profile(fleet, name, None))
    return Reply(204)


_QUOTA_PATH, _PROFILE_PATH, _PAGE_STATUS = "/v1/quotas/{name}", "/v1/profiles/{name}", {200: "A page."}
_ALLOWANCE_PATH, _DEFAULT_PATH = "/v1/allowances/{name}", "/v1/default-quota"

ROUTES = (
    NativeRoute(
        "GET", "/v1/quotas", list_quotas, _PAGE_STATUS, None, Page[QuotaStatus], PAGING, roles=VIEWERS
    ),
    NativeRoute("PUT", _QUOTA_PATH, put_quota, {200: "The quota."}, Quota, QuotaStatus),
    NativeRoute("DELETE", _QUOTA_PATH, remove_quota, {204: "Lifted."}),
    NativeRoute(
        "GET", _DEFAULT_PATH, get_default_quota, {200: "The quota."}, None, QuotaStatus, roles=VIEWERS
    ),
    NativeRoute("PUT", _DEFAULT_PATH, put_default_quota, {200: "The quota."}, DefaultQuota, QuotaStatus),
    NativeRoute("DELETE", _DEFAULT_PATH, remove_default_quota, {204: "Lifted."}),
    NativeRoute(
        "GET",
        "/v1/allowances",
        list_allowances,
        _PAGE_STATUS,
        None,
        Page[ProjectAllowance],
        PAGING,
        roles=VIEWERS,
    ),
    NativeRoute("PUT", _ALLOWANCE_PATH, put_allowance, {200: "The allowance."}, Allowance, ProjectAllowance),
    NativeRoute("DELETE", _ALLOWANCE_PATH, remove_allowance, {204: "Removed."}),
    NativeRoute(
        "GET", "/v1/profiles", list_profiles, _PAGE_STATUS, None, Page[Profile], PAGING, roles=VIEWERS
    ),
    NativeRoute("PUT", _PROFILE_PATH, put_profile, {200: "The profile.", 409: "`refused`"}, Request, Profile),
    NativeRoute("DELETE", _PROFILE_PATH, remove_profile, {204: "Removed.", 404: "There is no such profile."}),
)

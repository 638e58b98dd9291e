"""Sets quotas and profiles, and applies them to requests and allocations."""

from collections import ChainMap

import msgspec
from msgspec.structs import replace

from slotwise.formats.fields import Field, suggestion
from slotwise.formats.requests import read_request
from slotwise.ledger.allowances import allowance_of
from slotwise.ledger.reservations.draws import find_reservation
from slotwise.model import limits
from slotwise.model.errors import BadInput, NotFound, OverQuota, Refused
from slotwise.model.profiles import apply_profile
from slotwise.model.quotas import Quota, format_resource_key
from slotwise.model.records.consumers import usage_of
from slotwise.model.records.registry import Change, written
from slotwise.model.requests import Request
from slotwise.state.fleet import Fleet
from slotwise.state.quotas import effective_quota, quota_headroom


def set_quota(fleet: Fleet, project: str, quota: Quota | None) -> Change:
    """Set or remove a project's quota, or the default. A lower limit ends no claim, but allows no more.

    The project's allowance stays, so that no change of its limits lets it out of its VLANs.
    """
    allowance = allowance_of(fleet, project)
    if allowance is not None and (quota is None or quota.allowance is None):
        quota = replace(quota or Quota(), allowance=allowance)
    return Change(quotas={project: quota}) if fleet.quotas.get(project) != quota else Change()


def set_profile(fleet: Fleet, name: str, request: Request | None) -> Change:
    """Store a profile, or remove it if `request` is None. Claims keep the request they were made with."""
    if request is None:
        find_profile(fleet, name)
    elif request.profile:
        raise BadInput("A profile cannot name another. Write its request in full.")
    elif request.reservation:
        raise BadInput("A profile outlasts any reservation, so it cannot name one. Name it in the claim.")
    elif request.until and not request.until.startswith("+"):
        raise BadInput("A profile outlasts any date, so its `until` must be relative. Write it like +8h.")
    elif name not in fleet.profiles and len(fleet.profiles) >= limits.PROFILES:
        raise Refused(f"There are {limits.PROFILES:,} profiles, which is the limit. Remove some.")
    return Change(profiles={name: request}) if fleet.profiles.get(name) != request else Change()


def find_profile(fleet: Fleet, name: str) -> Request:
    if name not in fleet.profiles:
        raise NotFound(
            f"There is no profile {name!r}. {suggestion(name, fleet.profiles)}`slotwise profiles` lists them."
        )
    return fleet.profiles[name]


def resolve_profile(fleet: Fleet, request: Request) -> Request:
    """Return the request with all that it leaves out filled in from its profile, if it names one."""
    if request.profile is None:
        return request
    return _completed(request, find_profile(fleet, request.profile), f"profile {request.profile}")


def resolve_request(fleet: Fleet, project: str, request: Request) -> Request:
    """Fill in a request from its profile, or if it then has no needs, from its reservation's request."""
    request = resolve_profile(fleet, request)
    if request.needs or not request.reservation:
        return request
    reserved = find_reservation(fleet, project, request.reservation).request
    return _completed(request, reserved, f"reservation {request.reservation}")


def _completed(request: Request, template: Request, source: str) -> Request:
    return read_request(
        Field(msgspec.to_builtins(apply_profile(template, request)), f"the request, with {source}")
    )


def require_within_quotas(fleet: Fleet, change: Change) -> None:
    """Raise `OverQuota` if allocations that a caller has chosen would exceed a quota.

    A project that is over its quota may stay so, but may not get further over it.
    """
    if not fleet.quotas:
        return
    claims = written(change.consumers)
    old_claims = [fleet.consumers[uuid] for uuid in change.consumers if uuid in fleet.consumers]
    providers = ChainMap({provider.uuid: provider for provider in written(change.providers)}, fleet.providers)
    for project in {claim.project for claim in claims if effective_quota(fleet, claim.project).limits}:
        new_shares = (share for claim in claims if claim.project == project for share in claim.replicas)
        old_shares = (share for claim in old_claims if claim.project == project for share in claim.replicas)
        added_units = usage_of(new_shares, providers) - usage_of(old_shares, fleet.providers)
        for resource, units_left in quota_headroom(fleet, project).items():
            if added_units[resource] > units_left:
                raise OverQuota(
                    f"The quota of {project} leaves {units_left} {format_resource_key(resource)}; "
                    f"this takes {added_units[resource]}."
                )

"""Profiles, which are named requests, and how a request is completed from the one that it names."""

from msgspec.structs import asdict, replace

from slotwise.model.base import Value
from slotwise.model.requests import HostSelector, Request

_DEFAULTS = asdict(Request())


class Profile(Value, frozen=True):
    """A request that others can use by its name."""

    name: str
    request: Request


def apply_profile(profile: Request, request: Request) -> Request:
    """Merge a request into its profile.

    Needs, conditions and labels join the profile's, or replace those of the same name. Other settings replace
    the profile's.
    """
    given = {name: value for name, value in asdict(request).items() if value != _DEFAULTS[name]}
    hosts = HostSelector(
        traits=tuple(sorted({*profile.hosts.traits, *request.hosts.traits})),
        where=profile.hosts.where | request.hosts.where,
        rules=profile.hosts.rules + request.hosts.rules,
        compact=profile.hosts.compact if request.hosts.compact is None else request.hosts.compact,
    )
    merged = {"needs": profile.needs | request.needs, "rules": profile.rules + request.rules, "hosts": hosts}
    labels = profile.labels | request.labels
    return replace(profile, **given | merged | {"profile": None, "labels": labels})

"""A project's quota, and how its limits are spelt."""

from slotwise.model.base import Value
from slotwise.model.networks import Allowance
from slotwise.model.requests import ResourceKey

EVERY_PROJECT = "*"
"""The default quota is stored and shown under this name, which no project of the native API can have."""
MAX_DURATION = "max_duration"


class Quota(Value, frozen=True):
    """The most that a project may hold, by `CLASS`, `CLASS:TYPE` or `CLASS:PRODUCT`.

    `priority` is the highest that its members may ask for. `allowance` has the network settings that
    its claims may have. A quota that is set without one keeps the one that the project has.
    `max_duration` is the longest that a claim may last from its grant, in seconds. The default quota gives
    the limits and the duration that are left out, unless the project is `exempt`.
    """

    limits: dict[str, int] = {}
    priority: int = 0
    allowance: Allowance | None = None
    max_duration: int | None = None
    exempt: bool = False


class DefaultQuota(Value, frozen=True):
    """The limits, and the longest duration in seconds, of each project that has none of its own."""

    limits: dict[str, int] = {}
    max_duration: int | None = None


class QuotaStatus(Value, frozen=True):
    """All that binds a project, and its use. `used` has all that the project holds, limited or not.

    `warnings` has a sentence for each limit that matches nothing in the fleet, by its key. `inherited` names
    what comes from the default quota: keys of `limits`, and `max_duration`.
    """

    project: str
    limits: dict[str, int]
    used: dict[str, int]
    priority: int
    warnings: dict[str, str] = {}
    max_duration: int | None = None
    exempt: bool = False
    inherited: tuple[str, ...] = ()


def parse_resource_key(text: str) -> ResourceKey:
    """Parse `CLASS` or `CLASS:TYPE`."""
    resource_class, _, of_type = text.partition(":")
    return resource_class, of_type or None


def format_resource_key(resource: ResourceKey) -> str:
    """Write a class and a type as `CLASS` or `CLASS:TYPE`."""
    return ":".join(filter(None, resource))

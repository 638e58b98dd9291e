"""A project's quota, and how its limits are spelt."""

from slotwise.model.base import Value
from slotwise.model.networks import Allowance
from slotwise.model.requests import ResourceKey


class Quota(Value, frozen=True):
    """The most that a project may hold, by `CLASS`, `CLASS:TYPE` or `CLASS:PRODUCT`.

    `priority` is the highest that its members may ask for. `allowance` has the network settings that
    its claims may have. A quota that is set without one keeps the one that the project has.
    """

    limits: dict[str, int] = {}
    priority: int = 0
    allowance: Allowance | None = None


class QuotaStatus(Value, frozen=True):
    """A project's quota and its use. `used` has all that the project holds, limited or not.

    `warnings` has a sentence for each limit that matches nothing in the fleet, by its key.
    """

    project: str
    limits: dict[str, int]
    used: dict[str, int]
    priority: int
    warnings: dict[str, str] = {}


def parse_resource_key(text: str) -> ResourceKey:
    """Parse `CLASS` or `CLASS:TYPE`."""
    resource_class, _, of_type = text.partition(":")
    return resource_class, of_type or None


def format_resource_key(resource: ResourceKey) -> str:
    """Write a class and a type as `CLASS` or `CLASS:TYPE`."""
    return ":".join(filter(None, resource))

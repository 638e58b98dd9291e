"""The document that describes one domain of the fabric."""

from slotwise.model.answers import Count
from slotwise.model.base import Value

ShownPath = tuple[str | None, ...]
"""A domain's name at each level, the widest first. A last name of None stands for the hosts that lack it."""


class DomainStatus(Value, frozen=True, omit_defaults=False):
    """The hosts of a domain of the fabric, and their units by class.

    The whole fleet has an empty `path`, and no `level`. A `path` that ends in null gathers the hosts that
    lack that level, although a span counts each of them as a domain by itself. A host needs attention if it
    is silent, or has a missing, unhealthy or quarantined device. It is idle if it needs none, and all its
    units are free.
    """

    path: ShownPath
    level: str | None
    hosts: int
    idle_hosts: int
    hosts_needing_attention: int
    classes: tuple[Count, ...]

    @property
    def title(self) -> str:
        return domain_title(self.level, self.path)


def domain_title(level: str | None, path: ShownPath) -> str:
    """Name a domain for people, such as `leaf a2`, or just `leaf2` where the name says its level."""
    if not path:
        return "fleet"
    if (name := path[-1]) is None:
        return f"hosts with no {level}"
    return name if level and name.startswith(level) else f"{level} {name}"

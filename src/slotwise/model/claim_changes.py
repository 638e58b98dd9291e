"""Changes to claims that exist: batches, resizes, moves, replacements, new ends and new labels."""

from slotwise.model.base import Value
from slotwise.model.requests import Request

NEVER = "never"


class Batch(Value, frozen=True):
    """Changes to a project's claims, of which all happen or none.

    A claim that exists with another number of replicas is resized.

    `etags` has the ETag that each claim named there must have, or None if it must not exist.
    """

    claims: dict[str, Request] = {}
    release: tuple[str, ...] = ()
    etags: dict[str, str | None] = {}


class Resize(Value, frozen=True):
    """A claim's new number of replicas.

    If it shrinks, the ids in `remove` go first, and then the last ones.
    """

    replicas: int
    remove: tuple[int, ...] = ()


class NewEnd(Value, frozen=True):
    """A claim's new end: a time as in RFC 3339, one like `+2h`, which counts from now, or `never`."""

    until: str


class Move(Value, frozen=True):
    """Asks to move a claim's replicas, or all of them if there are no `replica_ids`.

    They go to other hosts than their own, unless `to` names hosts. On those, they `avoid` these cells of
    these devices, or the whole of a device that has no cells listed.
    """

    replica_ids: tuple[int, ...] = ()
    to: tuple[str, ...] = ()
    avoid: dict[str, tuple[int, ...]] = {}


class Replacement(Value, frozen=True):
    """Asks to replace a claim's replicas that have these ids, or else those that are on sick devices."""

    replica_ids: tuple[int, ...] = ()


class ClaimLabelChange(Value, frozen=True):
    """Labels to set on a claim. One whose value is None is removed, and those not named stay."""

    labels: dict[str, str | None]


class Relocation(Value, frozen=True):
    """Replicas of a claim, and a move that would work.

    `to` has a host for each replica. If it is empty, `reason` says why no move was found.
    """

    project: str
    claim: str
    replica_ids: tuple[int, ...] = ()
    to: tuple[str, ...] = ()
    avoid: dict[str, tuple[int, ...]] = {}
    reason: str | None = None

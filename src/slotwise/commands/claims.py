"""Granting and releasing claims."""

from datetime import datetime
from typing import NamedTuple

from slotwise.commands.consequences import raised
from slotwise.fleet.fleet import Fleet
from slotwise.fleet.index import HostIndex
from slotwise.model.errors import NameTaken, NotFound, WrongUuid
from slotwise.model.records import Change, Consumer
from slotwise.model.requests import Request
from slotwise.scheduler import decisions


class NewClaim(NamedTuple):
    project: str
    name: str
    request: Request
    uuid: str
    now: datetime


class Proposal(NamedTuple):
    """A grant found outside the write lock, and the hosts as they were then."""

    grant: decisions.Grant
    seen: HostIndex


def find_claim(fleet: Fleet, project: str, name: str) -> Consumer:
    if (consumer := fleet.claims.get((project, name))) is None:
        raise NotFound(f"There is no claim {name!r} in project {project!r}. `slotwise claims` lists them.")
    return consumer


def grant(fleet: Fleet, new: NewClaim, steps: int, proposal: Proposal | None = None) -> Change:
    """The same request again changes nothing, which makes it safe to retry."""
    if existing := fleet.claims.get((new.project, new.name)):
        if existing.request != new.request:
            raise NameTaken(
                f"Claim {new.name!r} exists with another request. Pick another name, or release it first."
            )
        return Change()
    if proposal and _still_stands(fleet.hosts, proposal):
        placed, relaxed = proposal.grant
    else:
        placed, relaxed = decisions.place(fleet.hosts, new.request, steps)
    shares = tuple(share for _, share in placed)
    consumer = Consumer(new.uuid, new.project, new.name, "granted", new.now, new.request, relaxed, shares)
    return Change(
        consumers=(consumer,), generations=raised(fleet, (own.provider for own in consumer.allocations))
    )


def release(fleet: Fleet, project: str, name: str, uuid: str | None = None) -> Change:
    consumer = find_claim(fleet, project, name)
    if uuid not in (None, consumer.uuid):
        raise WrongUuid(f"Claim {name!r} now has the uuid {consumer.uuid}: it is not the one that you meant.")
    return Change(dropped_consumers=(consumer.uuid,))


def _still_stands(hosts: HostIndex, proposal: Proposal) -> bool:
    return all(
        (host := hosts.get(name)) is not None
        and host.providers == proposal.seen[name].providers
        and host.admits(own)
        for name, own in decisions.by_host(proposal.grant.placed).items()
    )

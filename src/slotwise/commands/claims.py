"""Granting and releasing claims."""

from datetime import datetime
from typing import NamedTuple

from slotwise.commands.hosts import providers_held
from slotwise.fleet.fleet import Fleet, holdings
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
        shares, relaxed = proposal.grant
    else:
        shares, relaxed = decisions.place(fleet.hosts, new.request, steps)
    return Change(
        consumers=(
            Consumer(new.uuid, new.project, new.name, "granted", new.now, new.request, relaxed, shares),
        )
    )


def release(fleet: Fleet, project: str, name: str, uuid: str | None = None) -> Change:
    """A missing provider goes with its last claim."""
    consumer = find_claim(fleet, project, name)
    if uuid not in (None, consumer.uuid):
        raise WrongUuid(f"Claim {name!r} now has the uuid {consumer.uuid}: it is not the one that you meant.")
    missing = {own for own in providers_held([consumer]) if fleet.providers[own].missing}
    for host in {fleet.providers[fleet.providers[own].root].name for own in missing}:
        missing -= providers_held(other for other in fleet.tenants(host) if other.uuid != consumer.uuid)
    return Change(dropped_consumers=(consumer.uuid,), dropped_providers=tuple(sorted(missing)))


def _still_stands(hosts: HostIndex, proposal: Proposal) -> bool:
    return all(
        (host := hosts.get(name)) is not None
        and host.providers == proposal.seen[name].providers
        and host.admits(holding.allocation for holding in own)
        for name, own in holdings("", proposal.grant.shares).items()
    )

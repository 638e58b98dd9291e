"""What can be done to the ledger, whichever API asks."""

from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from uuid import uuid4

from slotwise.commands import adoption, claims, hosts
from slotwise.commands.placement import snapshots
from slotwise.control.ledger import Ledger
from slotwise.fleet.fleet import Fleet
from slotwise.fleet.index import HostIndex
from slotwise.fleet.views import claim_view, status_of
from slotwise.model.answers import Capacity, HostStatus, PlanAnswer
from slotwise.model.claims import Claim
from slotwise.model.errors import NoFit, Undecided
from slotwise.model.hosts import Adoption, Host, LabelChange
from slotwise.model.placement import Snapshot
from slotwise.model.records import Change
from slotwise.model.requests import Plan, Request
from slotwise.scheduler import decisions

_PROPOSALS = 3


def now() -> datetime:
    return datetime.now(UTC).replace(microsecond=0)


async def report_host(ledger: Ledger, host: Host) -> tuple[HostStatus, bool]:
    """The host, and whether it is new."""

    def command(fleet: Fleet) -> tuple[Change, Callable[[], tuple[HostStatus, bool]]]:
        is_new = host.name not in fleet.host_names
        return hosts.report(fleet, host), lambda: (status_of(fleet, host.name), is_new)

    return await ledger.write(command)


async def label_host(ledger: Ledger, name: str, edit: LabelChange) -> HostStatus:
    return await ledger.write(lambda fleet: (hosts.label(fleet, name, edit), lambda: status_of(fleet, name)))


async def remove_host(ledger: Ledger, name: str) -> None:
    await ledger.change(lambda fleet: hosts.remove(fleet, name))


async def claim(ledger: Ledger, project: str, name: str, request: Request) -> tuple[Claim, bool]:
    """The claim, and whether it is new.

    Most are decided at once, under the write lock. A longer search runs outside it, and what it
    proposes is checked again inside.
    """
    new = claims.NewClaim(project, name, request, str(uuid4()), now())

    def command(
        steps: int, proposal: claims.Proposal | None, fleet: Fleet
    ) -> tuple[Change, Callable[[], tuple[Claim, bool]]]:
        change = claims.grant(fleet, new, steps, proposal)
        return change, lambda: (claim_view(fleet, fleet.claims[project, name]), bool(change))

    def propose(seen: HostIndex) -> claims.Proposal:
        return claims.Proposal(decisions.place(seen, request), seen)

    proposal = None
    for _ in range(_PROPOSALS):
        with suppress(Undecided):
            return await ledger.write(partial(command, decisions.QUICK, proposal))
        try:
            proposal = await ledger.search(propose)
        except (NoFit, Undecided):
            if (project, name) not in ledger.fleet.claims:  # or a twin of this call took the room
                raise
    # Smaller claims keep taking what it finds. Making them wait beats starving it.
    return await ledger.write(partial(command, decisions.THOROUGH, proposal))


async def release(ledger: Ledger, project: str, name: str, uuid: str | None) -> None:
    await ledger.change(lambda fleet: claims.release(fleet, project, name, uuid))


async def settled(ledger: Ledger, project: str, name: str, seconds: float) -> Claim:
    """The claim, once no agent is at work on it or it has failed, or else when the time is up."""
    uuid = claims.find_claim(ledger.fleet, project, name).uuid

    def is_settled() -> bool:
        found = ledger.fleet.consumers.get(uuid)
        return found is None or found.state == "failed" or not found.pending

    await ledger.watchers.until(("claim", uuid), is_settled, seconds)
    return claim_view(ledger.fleet, claims.find_claim(ledger.fleet, project, name))


async def adopt(ledger: Ledger, host: str, project: str, wish: Adoption) -> list[Claim]:
    seed, moment = uuid4(), now()

    def command(fleet: Fleet) -> tuple[Change, Callable[[], list[Claim]]]:
        change = adoption.adopt(fleet, host, project, wish, seed, moment)
        return change, lambda: [claim_view(fleet, fleet.consumers[own.uuid]) for own in change.consumers]

    return await ledger.write(command)


async def restore(ledger: Ledger, copy: Snapshot) -> None:
    moment = now()
    await ledger.change(lambda fleet: snapshots.restore(fleet, copy, moment))


async def capacity(ledger: Ledger, request: Request) -> Capacity:
    answer = decisions.capacity(ledger.fleet.hosts, request, decisions.QUICK)
    return answer if answer.exact else await ledger.search(lambda seen: decisions.capacity(seen, request))


async def plan(ledger: Ledger, project: str, question: Plan) -> PlanAnswer:
    fleet = ledger.fleet
    released = fleet.holdings(
        claims.find_claim(fleet, project, name) for name in dict.fromkeys(question.without)
    )
    fits = decisions.plan(fleet.hosts, question.requests, released, decisions.QUICK)
    if fits is None:
        fits = await ledger.search(lambda seen: decisions.plan(seen, question.requests, released))
    return PlanAnswer(fits)

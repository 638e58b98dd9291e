"""What can be done to the ledger, whichever API asks."""

from collections.abc import Callable
from datetime import UTC, datetime
from functools import partial
from typing import TypeVar
from uuid import uuid4

from slotwise.commands import adoption, claims, hosts
from slotwise.commands.placement import snapshots
from slotwise.commands.questions import Solve, Unanswered, propose, solver
from slotwise.control.ledger import Ledger
from slotwise.fleet.fleet import Fleet
from slotwise.fleet.views import claim_view, status_of
from slotwise.model.answers import HostStatus
from slotwise.model.claims import Claim
from slotwise.model.hosts import Adoption, Host, LabelChange
from slotwise.model.placement import Snapshot
from slotwise.model.records import Change, Consumer
from slotwise.model.requests import Request
from slotwise.model.sharing import Batch
from slotwise.scheduler import decisions

T = TypeVar("T")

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


async def decide(
    ledger: Ledger, command: Callable[[Fleet, Solve], Change], reply: Callable[[Fleet, Change], T]
) -> T:
    """For a command that asks the scheduler.

    Most are decided at once, under the write lock. A longer search runs outside it, and what it
    proposes is checked again inside.
    """

    def attempt(solve: Solve, fleet: Fleet) -> tuple[Change, Callable[[], T]]:
        change = command(fleet, solve)
        return change, lambda: reply(fleet, change)

    proposal = None
    for _ in range(_PROPOSALS):
        try:
            return await ledger.write(partial(attempt, solver(decisions.QUICK, proposal)))
        except Unanswered as error:
            proposal = await ledger.search(partial(propose, error.question))
    # Smaller claims keep taking what it finds. Making them wait beats starving it.
    return await ledger.write(partial(attempt, solver(decisions.THOROUGH, proposal)))


async def claim(ledger: Ledger, project: str, name: str, request: Request) -> tuple[Claim, bool]:
    """The claim, and whether it is new."""
    new = claims.NewClaim(project, name, request, str(uuid4()), now())
    return await decide(
        ledger,
        lambda fleet, solve: claims.grant(fleet, new, solve),
        lambda fleet, change: (claim_view(fleet, fleet.claims[project, name]), bool(change)),
    )


async def commit(
    ledger: Ledger, project: str, batch: Batch, check: Callable[[Fleet], None] = lambda _: None
) -> list[Claim]:
    """`check` may refuse. It sees the very fleet that is changed."""
    seed, moment = uuid4(), now()

    def command(fleet: Fleet, solve: Solve) -> Change:
        check(fleet)
        return claims.commit(fleet, project, batch, seed, moment, solve)

    return await decide(
        ledger,
        command,
        lambda fleet, _: [claim_view(fleet, fleet.claims[project, name]) for name in batch.claims],
    )


async def alter(
    ledger: Ledger,
    project: str,
    name: str,
    uuid: str | None,
    command: Callable[[Fleet, Consumer, Solve], Change],
) -> Claim:
    return await decide(
        ledger,
        lambda fleet, solve: command(fleet, claims.find_claim(fleet, project, name, uuid), solve),
        lambda fleet, _: claim_view(fleet, fleet.claims[project, name]),
    )


async def release(ledger: Ledger, project: str, name: str, uuid: str | None) -> None:
    await ledger.change(lambda fleet: claims.release(fleet, project, name, uuid))


async def settled(ledger: Ledger, project: str, name: str, seconds: float) -> Claim:
    """The claim, once it has failed or waits for nothing, or else when the time is up."""
    uuid = claims.find_claim(ledger.fleet, project, name).uuid

    def is_settled() -> bool:
        found = ledger.fleet.consumers.get(uuid)
        return found is None or found.state == "failed" or not (found.pending or found.state == "waiting")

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

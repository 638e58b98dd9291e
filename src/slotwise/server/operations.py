"""The operations on hosts and claims that every API calls. Each sends a command to the write path."""

from __future__ import annotations  # Nested functions would otherwise evaluate theirs at every call.

import asyncio
from collections.abc import Callable, Container, Iterable
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from typing import TypeVar
from uuid import uuid4

from slotwise.ledger import adoption, claims, hosts
from slotwise.ledger.queue import waiting_reasons
from slotwise.ledger.scheduling import NeedsLongerSearch, Proposal, Solve, make_solve, propose
from slotwise.model.answers import HostStatus
from slotwise.model.claim_changes import Batch
from slotwise.model.claims import Claim
from slotwise.model.errors import Unavailable, Undecided
from slotwise.model.hosts import Adoption, Host, LabelChange
from slotwise.model.receipts import Receipt
from slotwise.model.records.consumers import Consumer
from slotwise.model.records.registry import Change
from slotwise.model.requests import Request
from slotwise.scheduler import decisions
from slotwise.server.claim_views import complete_claim, complete_claims, describe_claim
from slotwise.server.fair_queue import current_party
from slotwise.server.idempotency import idempotency_key
from slotwise.server.write_path import Ledger, current_actor
from slotwise.state.fleet import Fleet
from slotwise.views.documents import ClaimOutline, claim_outline, encoded_host_view, host_view_by_name

T = TypeVar("T")

_PROPOSALS = 3
_STEPS_WHEN_HEAVY = decisions.QUICK_STEPS // 10
_EXPLAINING_SECONDS = 5


def now() -> datetime:
    return exact_now().replace(microsecond=0)


def exact_now() -> datetime:
    return datetime.now(UTC)


class _NoLongerARepeat(Exception):
    """The host changed while a repeated report waited for the write lock."""


async def report_host(
    ledger: Ledger, host: Host, *, forget_absent: bool = False, digest: bytes | None = None
) -> tuple[bytes, bool]:
    """Store a host's report. Return the host's status as JSON, and whether the host is new.

    With the `digest` of the report's text, the same text can be recognised later.
    """

    def command(fleet: Fleet) -> tuple[Change, Callable[[], tuple[bytes, bool]]]:
        is_new = host.name not in fleet.host_names
        return hosts.report(fleet, host, forget_absent=forget_absent), partial(reply, fleet, is_new)

    def reply(fleet: Fleet, is_new: bool) -> tuple[bytes, bool]:
        if digest:
            ledger.report_digests.remember(fleet, host.name, digest)
        return _encoded_host_status(fleet, host.name), is_new

    with ledger.report_digests.replacing(host.name):
        return await ledger.write(command, lambda fleet, _: (_encoded_host_status(fleet, host.name), False))


async def confirm_report(ledger: Ledger, name: str, digest: bytes) -> bytes | None:
    """Return a host's status as JSON if this report is known to be its last one, or else None.

    This only reads, and takes no lock.
    """
    await ledger.catch_up()
    digests, fleet = ledger.report_digests, ledger.fleet
    # A write whose caller has given up may be in the middle of its commit, and must not outlast this report.
    if digests.is_being_replaced(name) or not digests.is_repeat(fleet, name, digest):
        return None
    return encoded_host_view(fleet, name)


async def repeat_report(ledger: Ledger, name: str, digest: bytes) -> bytes | None:
    """Accept a report that is known to change nothing, and return the host's status as JSON, or else None.

    With an idempotency key it is still a write, whose receipt keeps a late copy from undoing a newer report.
    It is one on PostgreSQL too, where only the lock waits for a report that another server is committing.
    """
    if idempotency_key.get() is None and not ledger.is_shared:
        return await confirm_report(ledger, name, digest)

    def confirm(fleet: Fleet) -> Change:
        if not ledger.report_digests.is_repeat(fleet, name, digest):
            raise _NoLongerARepeat
        return Change()

    with suppress(_NoLongerARepeat):
        if ledger.report_digests.is_repeat(ledger.fleet, name, digest):
            return await ledger.change_and_read(confirm, partial(_encoded_host_status, name=name))
    return None


async def label_host(ledger: Ledger, name: str, edit: LabelChange) -> HostStatus:
    return await ledger.change_and_read(
        lambda fleet: hosts.label(fleet, name, edit), lambda fleet: _host_status(fleet, name)
    )


async def remove_host(ledger: Ledger, name: str) -> None:
    with ledger.report_digests.replacing(name):
        await ledger.change(lambda fleet: hosts.remove(fleet, name))


async def decide(
    ledger: Ledger, command: Callable[[Fleet, Solve], Change], reply: Callable[[Fleet, Change], T]
) -> T:
    """Commit a command that needs the scheduler, and return `reply` for its change.

    Most are decided at once, under the write lock. A longer search runs outside it, and what it
    proposes is checked again inside. A party whose searches have lately been long goes outside sooner.
    """

    def attempt(solve: Solve, fleet: Fleet) -> tuple[Change, Callable[[], T]]:
        change = command(fleet, solve)
        return change, lambda: reply(fleet, change)

    def quick_attempt(proposal: Proposal | None, fleet: Fleet) -> tuple[Change, Callable[[], T]]:
        steps = _STEPS_WHEN_HEAVY if ledger.is_heavy(party) else decisions.QUICK_STEPS
        return attempt(make_solve(steps, proposal), fleet)

    def last_attempt(solve: Solve, fleet: Fleet) -> tuple[Change, Callable[[], T]]:
        try:
            return attempt(solve, fleet)
        except NeedsLongerSearch as error:
            raise Undecided(error.detail) from None

    def answer_repeat(fleet: Fleet, _: Receipt) -> T:
        return reply(fleet, Change())

    proposal, party = None, current_party.get()
    for _ in range(_PROPOSALS):
        try:
            return await ledger.write(partial(quick_attempt, proposal), answer_repeat)
        except NeedsLongerSearch as error:
            proposal = await ledger.search(partial(propose, error.scheduling_problem))
    # Smaller claims keep taking what it finds. Making them wait beats starving it.
    return await ledger.write(
        partial(last_attempt, make_solve(decisions.THOROUGH_STEPS, proposal)), answer_repeat
    )


def _unchanged(_: Fleet, given: T) -> T:
    return given


async def create_claim(
    ledger: Ledger,
    project: str,
    name: str,
    request: Request,
    authorize: Callable[[Fleet, Request], Request] = _unchanged,
) -> tuple[Claim, bool]:
    """Grant or queue a request. Return the claim, and whether it is new.

    `authorize` may complete or refuse the request, under the write lock.
    """
    caller = ledger.fleet.credentials.get(current_actor.get())
    by_member = caller is not None and caller.token.role == "member"
    uuid, asked_at = str(uuid4()), now()

    def command(fleet: Fleet, solve: Solve) -> Change:
        new_claim = claims.NewClaim(project, name, authorize(fleet, request), uuid, asked_at, by_member)
        return claims.grant(fleet, new_claim, solve)

    outline, is_new = await decide(
        ledger,
        command,
        lambda fleet, change: (_outline(fleet, project, name), bool(change)),
    )
    return await _with_waiting_reason(ledger, outline), is_new


async def explain_waiting(ledger: Ledger, only_uuids: Container[str] | None = None) -> None:
    """Renew the reasons of the claims in the queue, or of those whose uuids are given."""
    snapshot = ledger.fleet.planning_snapshot()
    if renewals := await ledger.search(
        lambda _: list(waiting_reasons.find_reason_updates(snapshot, ledger.what_ifs, now(), only_uuids))
    ):
        await ledger.change(partial(waiting_reasons.store_reasons, updates=renewals))


async def _with_waiting_reason(ledger: Ledger, outline: ClaimOutline) -> Claim:
    """Return a claim's document, with the reason why it waits, if it does.

    That can take long, so it is found outside the lock.
    """
    if outline.consumer.state == "waiting":
        uuid = outline.consumer.uuid
        # It is queued all the same, and its reason will be renewed.
        with suppress(Unavailable, TimeoutError):
            async with asyncio.timeout(_EXPLAINING_SECONDS):
                await explain_waiting(ledger, [uuid])
        if stored := ledger.fleet.consumers.get(uuid):
            outline = claim_outline(ledger.fleet, stored)
    return await complete_claim(ledger, outline)


async def commit_batch(
    ledger: Ledger, project: str, batch: Batch, authorize: Callable[[Fleet, Batch], Batch] = _unchanged
) -> list[Claim]:
    """Carry out all of a batch, or none of it.

    `authorize` may complete or refuse it, under the write lock.
    """
    seed, asked_at = uuid4(), now()

    def command(fleet: Fleet, solve: Solve) -> Change:
        return claims.commit(fleet, project, authorize(fleet, batch), seed, asked_at, solve)

    outlines = await decide(
        ledger, command, lambda fleet, _: [_outline(fleet, project, name) for name in batch.claims]
    )
    return await complete_claims(ledger, outlines)


async def alter_claim(
    ledger: Ledger,
    project: str,
    name: str,
    if_match: str | None,
    command: Callable[[Fleet, Consumer, Solve], Change],
) -> Claim:
    """Run a command on an existing claim, unless the claim no longer matches `if_match`."""
    outline = await decide(
        ledger,
        lambda fleet, solve: claims.change_claim(
            fleet, project, name, if_match, lambda stored: command(fleet, stored, solve)
        ),
        lambda fleet, _: _outline(fleet, project, name),
    )
    return await _with_waiting_reason(ledger, outline)


async def release_claim(ledger: Ledger, project: str, name: str, if_match: str | None) -> None:
    await ledger.change(lambda fleet: claims.release(fleet, project, name, if_match))


async def wait_until_settled(ledger: Ledger, project: str, name: str, wait_seconds: float) -> Claim:
    """Return a claim once it has failed or waits for nothing, or else when the time is up."""
    uuid = claims.find_claim(ledger.fleet, project, name).uuid

    def is_settled() -> bool:
        stored = ledger.fleet.consumers.get(uuid)
        return (
            stored is None
            or stored.state == "failed"
            or not (stored.preparation.pending or stored.state == "waiting")
        )

    await ledger.long_polls.wait_until(("claim", uuid), is_settled, wait_seconds)
    return await describe_claim(ledger, project, name)


async def adopt_units(ledger: Ledger, host: str, project: str, selection: Adoption) -> list[Claim]:
    """Turn occupied units of a host into claims of a project."""
    seed, asked_at = uuid4(), now()

    def outlines(fleet: Fleet, uuids: Iterable[str]) -> list[ClaimOutline]:
        return [claim_outline(fleet, fleet.consumers[uuid]) for uuid in uuids]

    def command(fleet: Fleet) -> tuple[Change, Callable[[], list[ClaimOutline]]]:
        change = adoption.adopt(fleet, host, project, selection, seed, asked_at)
        return change, partial(outlines, fleet, change.claims)

    return await complete_claims(
        ledger, await ledger.write(command, lambda fleet, receipt: outlines(fleet, receipt.claims))
    )


def _outline(fleet: Fleet, project: str, name: str) -> ClaimOutline:
    """Return as much of a claim's document as must be made under the write lock."""
    return claim_outline(fleet, claims.find_claim(fleet, project, name))


def _encoded_host_status(fleet: Fleet, name: str) -> bytes:
    return encoded_host_view(fleet, hosts.require_known_host(fleet, name))


def _host_status(fleet: Fleet, name: str) -> HostStatus:
    return host_view_by_name(fleet, hosts.require_known_host(fleet, name))

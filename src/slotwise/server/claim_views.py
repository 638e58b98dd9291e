"""Builds the documents of claims. Large ones hold up neither the event loop nor the write lock."""

from collections.abc import Callable, Iterable
from functools import partial
from itertools import accumulate
from typing import TypeVar

from slotwise.ledger.claims import find_claim
from slotwise.model.claims import Claim
from slotwise.model.records.consumers import Consumer
from slotwise.server.write_path import Ledger
from slotwise.state.fleet import Fleet
from slotwise.views.documents import ClaimOutline, claim_outline

T = TypeVar("T")

FEW_ASSIGNMENTS = 1000  # So many take a few milliseconds to describe.
_ASSIGNMENTS_IN_A_TURN = 250


async def describe_claims(ledger: Ledger, claims: Iterable[Consumer], describe: Callable[[Fleet], T]) -> T:
    """Return `describe(fleet)` for the fleet as it is now. It runs in a thread if these claims are large."""
    if _have_few_assignments(claims):
        return describe(ledger.fleet)
    return await ledger.run_in_worker(partial(describe, ledger.fleet.planning_snapshot()), brief=True)


async def describe_claim(ledger: Ledger, project: str, name: str) -> Claim:
    """Return the document of one claim."""
    return await complete_claim(ledger, claim_outline(ledger.fleet, find_claim(ledger.fleet, project, name)))


async def complete_claim(ledger: Ledger, outline: ClaimOutline) -> Claim:
    (document,) = await complete_claims(ledger, [outline])
    return document


async def complete_claims(ledger: Ledger, outlines: Iterable[ClaimOutline]) -> list[Claim]:
    """Describe some claims' replicas, and let other requests be served now and then.

    It needs no worker, which could refuse it, while a claim may show a change that has been made.
    """
    documents, assignment_count = [], 0
    for outline in outlines:
        replicas = []
        for replica in outline.replicas():
            replicas.append(replica)
            assignment_count += len(replica.assignments)
            if assignment_count >= _ASSIGNMENTS_IN_A_TURN:
                assignment_count = 0
                await ledger.give_way()
        documents.append(outline.complete(replicas))
    return documents


def _have_few_assignments(claims: Iterable[Consumer]) -> bool:
    sizes = (len(allocation.slots) or 1 for claim in claims for share in claim.shares for allocation in share)
    return all(total <= FEW_ASSIGNMENTS for total in accumulate(sizes))

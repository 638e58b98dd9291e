"""Groups the rows of a trace that were not granted by their cause."""

from collections import Counter
from collections.abc import Hashable

from msgspec.structs import replace

from slotwise.ledger.claims import NewClaim
from slotwise.ledger.queue.waiting_reasons import find_reason_updates
from slotwise.model.errors import NoFit, OverQuota, SlotwiseError, Undecided
from slotwise.model.reasons import Reason, describe_reason
from slotwise.model.requests import Request
from slotwise.model.summaries import summarise_request
from slotwise.planning.simulation.results import OutcomeCause
from slotwise.scheduler.need_totals import classes_of
from slotwise.state.claim_lookups import queue_key
from slotwise.state.fleet import Fleet
from slotwise.state.what_ifs import WhatIfs

_MAX_TRACKED = 1000
_MAX_REPORTED = 20
_LAST_TICKET = 2**62


class CauseTally:
    """Counts the rows with one outcome by cause. `total` includes causes that are too many to track."""

    def __init__(self) -> None:
        self.total = 0
        self._counts: Counter[Hashable] = Counter()
        self._examples: dict[Hashable, OutcomeCause] = {}

    def add(self, row: str, request: Request, reason: Reason | None, explanation: str = "") -> None:
        """Count one row. A lack of room is one cause for each set of classes, as each has its own remedy."""
        self.total += 1
        is_lack_of_room = reason is not None and reason.code == "no_room"
        key = reason or explanation, classes_of(request) if is_lack_of_room else None
        if key not in self._examples:
            if len(self._examples) == _MAX_TRACKED:
                return
            self._examples[key] = OutcomeCause(
                0, reason, row, summarise_request(request), _describe_cause(reason, explanation)
            )
        self._counts[key] += 1

    def commonest(self) -> tuple[OutcomeCause, ...]:
        return tuple(
            replace(self._examples[key], count=count)
            for key, count in self._counts.most_common(_MAX_REPORTED)
        )


def reason_for(refusal: SlotwiseError, new_claim: NewClaim, fleet: Fleet, what_ifs: WhatIfs) -> Reason | None:
    """Return the reason that a refused claim would be given, had it joined the queue."""
    if isinstance(refusal, Undecided):
        return Reason("undecided")
    if not isinstance(refusal, NoFit | OverQuota):
        return None
    claim, snapshot = new_claim.as_waiting.with_queue(ticket=_LAST_TICKET), fleet.planning_snapshot()
    snapshot.queue[queue_key(claim)] = claim
    for _, reason in find_reason_updates(snapshot, what_ifs, new_claim.now, only={claim.uuid}):
        if reason.code != "undecided":  # The refusal itself was proved.
            return reason
    return Reason("over_quota" if isinstance(refusal, OverQuota) else "no_room")


def _describe_cause(reason: Reason | None, explanation: str) -> str:
    if reason is None or (explanation and reason.code == "undecided"):
        return explanation
    phrase = describe_reason(reason)
    sentence = f"{phrase[0].upper()}{phrase[1:]}."
    # One that never fits is explained on the empty fleet, where passing shortages do not hide the cause.
    return sentence if reason.code == "never_fits" else f"{sentence} {explanation}".rstrip()

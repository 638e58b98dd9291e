"""Moves claims and cleanups along, as agents report on their orders or fail to."""

from collections.abc import Iterable, Iterator, Mapping
from datetime import datetime

from msgspec.structs import replace

from slotwise.ledger.agent_work import as_prepared, cleanup_for_slot
from slotwise.ledger.derived_changes import next_generations
from slotwise.ledger.failed_preparations import rolled_back
from slotwise.model.orders import Outcome, Progress, Result, UnitKey
from slotwise.model.reasons import Reason
from slotwise.model.records.cleanups import Cleanup
from slotwise.model.records.consumers import Consumer
from slotwise.model.records.registry import Change, by_uuid
from slotwise.model.transitions import CleanupTrigger
from slotwise.state.fleet import Fleet
from slotwise.state.host import HostState
from slotwise.state.index import index_keys
from slotwise.views.orders import goal_of, orders_of, units_of

_Outcomes = Mapping[UnitKey, Outcome]
_WORST_FIRST: tuple[Result, ...] = ("failed", "refused", "waiting", "done")
_CLEANUP_TRIGGERS: dict[Result, CleanupTrigger] = {"done": "cleaned", "failed": "broke"}


def record_progress(fleet: Fleet, name: str, report: Progress) -> Change:
    """Record the outcomes that a host's agent reports. One counts only if it answers the order that stands.

    At most one claim is rolled back, since that may place it again. The agent's next report does the next.
    """
    if (host := fleet.hosts.get(name)) is None:
        return Change()
    change = Change()
    # Only a report made against these very orders shows all that the ledger does not know to be in use.
    if host.root_provider.management.agent != "alive" and report.version == orders_of(fleet, name).version:
        change = Change(providers=by_uuid([host.root_provider.with_management(agent="alive")]))
    if not host.root_provider.management.managed:
        return change
    outcomes = {outcome.key: outcome for outcome in report.outcomes}
    progressed = []
    for old_claim in fleet.consumers_on(host.providers):
        claim = _claim_after_outcomes(host, old_claim, outcomes)
        if claim.state == "failed" and claim.preparation.deadline:
            if not change.consumers:
                quarantined = _quarantined_units(host, old_claim, outcomes)
                change = _with_rollback(fleet, change, claim, {name}, quarantined)
        elif claim != old_claim:
            progressed.append(claim)
    cleanups = dict(change.cleanups)
    for old_cleanup in fleet.cleanups_on(host.providers):
        cleanup = _cleanup_after_outcome(host, old_cleanup, outcomes)
        if cleanup != old_cleanup:
            cleanups[cleanup.uuid] = None if cleanup.state == "free" else cleanup
    return replace(change, progressed=tuple(progressed), cleanups=cleanups)


def has_news(fleet: Fleet, name: str, report: Progress) -> bool:
    """Return quickly whether a report is worth a write. It is whenever recording it changes anything."""
    if (host := fleet.hosts.get(name)) is None:
        return False
    outcomes = {outcome.key: outcome for outcome in report.outcomes}
    return (
        host.root_provider.management.agent != "alive"
        or any(
            _claim_after_outcomes(host, claim, outcomes) != claim
            for claim in fleet.consumers_on(host.providers)
        )
        or any(
            _cleanup_after_outcome(host, cleanup, outcomes) != cleanup
            for cleanup in fleet.cleanups_on(host.providers)
        )
    )


def roll_back_if_overdue(fleet: Fleet, uuid: str, now: datetime) -> Change:
    """Roll back a claim whose agents have not prepared it by its deadline."""
    claim = fleet.consumers.get(uuid)
    if not (claim and claim.request and claim.preparation.deadline and claim.preparation.deadline <= now):
        return Change()
    host_name, awaited = next(iter(claim.preparation.pending.items()))
    reason = Reason("overdue", host_name, amount=claim.request.ready_within, detail=awaited)
    overdue = replace(claim.after("overdue"), reason=reason)
    return _with_rollback(fleet, Change(), overdue, set(claim.preparation.pending), ())


def hosts_with_live_agents(fleet: Fleet) -> Iterator[str]:
    """Yield the names of the hosts that have an agent which is not marked as silent."""
    return (host.name for host in fleet.hosts.walk(fleet.hosts.facts.hosts(index_keys.AGENT, "alive")))


def mark_silent(fleet: Fleet, names: Iterable[str]) -> Change:
    """Mark the agents of these hosts as silent."""
    roots = (host.root_provider for name in names if (host := fleet.hosts.get(name)))
    return Change(
        providers=by_uuid(
            root.with_management(agent="silent") for root in roots if root.management.agent == "alive"
        )
    )


def _claim_after_outcomes(host: HostState, claim: Consumer, outcomes: _Outcomes) -> Consumer:
    """Return the claim as the worst outcome among its units on one host leaves it."""
    units = [
        unit for allocation in claim.awaited_allocations for unit in units_of(host, allocation, claim.attach)
    ]
    answers = [outcome for unit in units if (outcome := outcomes.get(unit.key)) and outcome.goal == "prepare"]
    worst = min(answers, key=lambda outcome: _WORST_FIRST.index(outcome.result), default=None)
    if worst is None or (worst.result == "done" and len(answers) < len(units)):
        return claim
    if worst.result == "done":
        pending = {name: awaited for name, awaited in claim.preparation.pending.items() if name != host.name}
        if pending:
            return claim.with_preparation(pending=pending)
        return replace(as_prepared(claim), reason=claim.lasting_reason)
    not_prepared = Reason("not_prepared", host.name, worst.device, detail=worst.reason or worst.result)
    pending = claim.preparation.pending | {host.name: f"{not_prepared.device}: {not_prepared.detail}"}
    unready = claim.after("delayed" if worst.result == "waiting" else "broke")
    reason = claim.reason if unready.state == "granted" else not_prepared
    return replace(unready, reason=reason).with_preparation(pending=pending)


def _quarantined_units(host: HostState, claim: Consumer, outcomes: _Outcomes) -> tuple[Cleanup, ...]:
    """Return a cleanup in quarantine for each new unit of the claim that failed to be prepared."""
    cleanups = []
    for position in range(claim.preparation.established, len(claim.shares)):
        for allocation in claim.shares[position]:
            for unit in units_of(host, allocation, claim.attach):
                outcome = outcomes.get(unit.key)
                if outcome and outcome.result == "failed":
                    cleanup = cleanup_for_slot(claim, position, host.name, allocation, unit.slot)
                    cleanups.append(replace(cleanup.after("broke"), reason=outcome.reason))
    return tuple(cleanups)


def _with_rollback(
    fleet: Fleet, change: Change, claim: Consumer, failed_hosts: set[str], quarantined: tuple[Cleanup, ...]
) -> Change:
    new_claim = rolled_back(fleet, claim, failed_hosts)
    generations = next_generations(fleet, (allocation.provider for allocation in new_claim.allocations))
    return replace(
        change, consumers=by_uuid([new_claim]), cleanups=by_uuid(quarantined), generations=generations
    )


def _cleanup_after_outcome(host: HostState, cleanup: Cleanup, outcomes: _Outcomes) -> Cleanup:
    (unit,) = units_of(host, cleanup.allocation, cleanup.attach)
    outcome = outcomes.get(unit.key)
    if (
        not outcome
        or cleanup.state != "cleaning"
        or (outcome.goal, outcome.attempt) != (goal_of(cleanup), cleanup.attempt)
    ):
        return cleanup
    return replace(cleanup.after(_CLEANUP_TRIGGERS.get(outcome.result, "delayed")), reason=outcome.reason)

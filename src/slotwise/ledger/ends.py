"""Gives claims their ends, and keeps those within their projects' longest durations.

An end is a date, `lifetime.until`. Only `set_end` moves it once the claim is granted.
"""

from datetime import datetime, timedelta

from msgspec.structs import replace

from slotwise.formats.ends import resolve_end
from slotwise.formats.times import format_duration, format_utc
from slotwise.model import limits
from slotwise.model.errors import BadInput, OverQuota, Refused
from slotwise.model.records.consumers import Consumer, Lifetime
from slotwise.model.records.registry import Change
from slotwise.state.fleet import Fleet
from slotwise.state.quotas import effective_quota


def admit_end(fleet: Fleet, project: str, until: str | None, now: datetime) -> datetime | None:
    """Return the end that a new claim asks for, or raise if it may not have it."""
    if until is None:
        return None
    end = _future_end(until, now)
    _require_within_max_duration(fleet, project, now, end)
    return end


def with_requested_end(fleet: Fleet, claim: Consumer) -> Consumer:
    """Return a new claim with the end that its request names, if it names one."""
    end = admit_end(fleet, claim.project, claim.request.until if claim.request else None, claim.created_at)
    return replace(claim, lifetime=claim.lifetime.ending_at(end, claim.created_at)) if end else claim


def lifetime_at_grant(fleet: Fleet, claim: Consumer, now: datetime) -> Lifetime:
    """Return the lifetime of a claim that is granted now. It ends within the project's longest duration."""
    lifetime = claim.lifetime if now == claim.created_at else replace(claim.lifetime, granted_at=now)
    latest = _latest_end(fleet, claim.project, now)
    return lifetime.ending_at(latest, now) if _is_later(lifetime.until, latest) else lifetime


def set_end(fleet: Fleet, claim: Consumer, until: str, now: datetime) -> Change:
    """Move a claim's end. An earlier one is always allowed, and a later one is decided as a new claim's is.

    A claim that is only marked as expired still has its devices, and goes on unless its lease has run out.
    """
    lifetime, end = claim.lifetime, _future_end(until, now)
    if lifetime.lapsed == "preempted":
        raise Refused(f"Claim {claim.name!r} has been preempted. Stop its workload, and release it.")
    if end == lifetime.until:
        return Change()
    is_waiting = claim.state == "waiting"
    # A waiting claim may go without an end, since it gets one when it is granted.
    if _is_later(end, lifetime.until) and not (is_waiting and end is None):
        _require_within_max_duration(fleet, claim.project, now if is_waiting else claim.granted_at, end)
    has_lease_run_out = lifetime.expires_at is not None and lifetime.expires_at <= now
    lifetime = replace(lifetime.ending_at(end, now), lapsed=lifetime.lapsed if has_lease_run_out else None)
    return Change(progressed=(replace(claim, lifetime=lifetime),))


def require_ends_in_time(fleet: Fleet, claim: Consumer) -> None:
    """Refuse to add to a claim that outlasts its project's longest duration, as one from before it may."""
    latest = _latest_end(fleet, claim.project, claim.granted_at)
    if latest and claim.state != "waiting" and _is_later(claim.lifetime.until, latest):
        raise OverQuota(
            f"Claim {claim.name!r} outlasts its project's longest duration, so it cannot grow. "
            f"Shorten it to end by {format_utc(latest)}, or make another claim."
        )


def _future_end(until: str, now: datetime) -> datetime | None:
    end = resolve_end(until, now)
    if end and end <= now:
        raise BadInput(
            f"until: {format_utc(end)} is past, since it is now {format_utc(now)}. "
            "Give a later time, such as +2h."
        )
    if end and end - now > timedelta(seconds=limits.DURATION_SECONDS):
        raise BadInput(f"until: {format_utc(end)} is over ten years away. Give an earlier time, or no end.")
    return end


def _require_within_max_duration(fleet: Fleet, project: str, start: datetime, end: datetime | None) -> None:
    latest = _latest_end(fleet, project, start)
    if latest and _is_later(end, latest):
        duration = format_duration(int((latest - start).total_seconds()))
        raise OverQuota(
            f"The project's quota lets a claim last {duration}, so it must end by {format_utc(latest)}. "
            "Give an earlier end, or have an admin raise the quota's longest duration."
        )


def _latest_end(fleet: Fleet, project: str, start: datetime) -> datetime | None:
    max_duration = effective_quota(fleet, project).max_duration
    return start + timedelta(seconds=max_duration) if max_duration else None


def _is_later(end: datetime | None, other: datetime | None) -> bool:
    """Return whether one end comes after another. None stands for never."""
    return other is not None and (end is None or end > other)

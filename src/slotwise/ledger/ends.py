"""Gives claims their ends, and keeps those within their projects' longest durations.

An end is a date, `lifetime.until`. Only `extensions.set_end` moves it once the claim is granted.
"""

from datetime import datetime, timedelta

from msgspec.structs import replace

from slotwise.formats.ends import resolve_end
from slotwise.formats.times import format_duration, format_utc
from slotwise.model import limits
from slotwise.model.bookings import FOREVER
from slotwise.model.errors import BadInput, OverQuota
from slotwise.model.records.consumers import Consumer, Lifetime
from slotwise.model.requests import Request
from slotwise.state.fleet import Fleet
from slotwise.state.quotas import effective_quota


def admit_end(
    fleet: Fleet, project: str, request: Request, now: datetime, start: datetime | None = None
) -> datetime | None:
    """Return the end that a new claim asks for, or raise if it may not have that or its duration.

    `start` is when it would be granted, if that is not now.
    """
    start = start or now
    if request.duration:
        require_within_max_duration(fleet, project, start, start + timedelta(seconds=request.duration))
    if request.until is None:
        return None
    end = future_end(request.until, now)
    if end and end <= start:
        raise BadInput(
            f"until: {format_utc(end)} is not after {format_utc(start)}. Give a later time, or a duration."
        )
    if not request.duration:
        require_within_max_duration(fleet, project, start, end)
    return end


def lifetime_at_grant(fleet: Fleet, claim: Consumer, now: datetime) -> Lifetime:
    """Return the lifetime of a claim that is granted now. No duration that binds it is exceeded."""
    lifetime = claim.lifetime if now == claim.created_at else replace(claim.lifetime, granted_at=now)
    latest = _latest_end(fleet, claim.project, now)
    if claim.request and claim.request.duration:
        latest = min(latest or FOREVER, now + timedelta(seconds=claim.request.duration))
    return lifetime.ending_at(latest, now) if is_later(lifetime.until, latest) else lifetime


def require_ends_in_time(fleet: Fleet, claim: Consumer) -> None:
    """Refuse to add to a claim that outlasts its project's longest duration, as one from before it may."""
    latest = _latest_end(fleet, claim.project, claim.granted_at)
    if latest and claim.state != "waiting" and is_later(claim.lifetime.until, latest):
        raise OverQuota(
            f"Claim {claim.name!r} outlasts its project's longest duration, so it cannot grow. "
            f"Shorten it to end by {format_utc(latest)}, or make another claim."
        )


def future_end(until: str, now: datetime) -> datetime | None:
    end = resolve_end(until, now)
    if end and end <= now:
        raise BadInput(
            f"until: {format_utc(end)} is past, since it is now {format_utc(now)}. "
            "Give a later time, such as +2h."
        )
    if end and end - now > timedelta(seconds=limits.DURATION_SECONDS):
        raise BadInput(f"until: {format_utc(end)} is over ten years away. Give an earlier time, or no end.")
    return end


def require_within_max_duration(fleet: Fleet, project: str, start: datetime, end: datetime | None) -> None:
    latest = _latest_end(fleet, project, start)
    if latest and is_later(end, latest):
        duration = format_duration(int((latest - start).total_seconds()))
        raise OverQuota(
            f"The project's quota lets a claim last {duration}, so it must end by {format_utc(latest)}. "
            "Give an earlier end, or have an admin raise the quota's longest duration."
        )


def _latest_end(fleet: Fleet, project: str, start: datetime) -> datetime | None:
    max_duration = effective_quota(fleet, project).max_duration
    return start + timedelta(seconds=max_duration) if max_duration else None


def is_later(end: datetime | None, other: datetime | None) -> bool:
    """Return whether one end comes after another. None stands for never."""
    return other is not None and (end is None or end > other)

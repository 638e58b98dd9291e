"""Why a device cannot be had, or why a claim waits or has failed: as values, and put into words."""

from slotwise.model.base import Value
from slotwise.model.id_ranges import format_ranges


class Reason(Value, frozen=True):
    """A `code`, which never changes its meaning, and its subjects.

    `resource` is `CLASS` or `CLASS:TYPE`. `detail` is text for people, such as an operator's note on a
    cordon or a driver's message. `cause` is the reason behind this one.
    """

    code: str
    host: str | None = None
    device: str | None = None
    slots: tuple[int, ...] = ()
    resource: str | None = None
    amount: int | None = None
    detail: str | None = None
    cause: "Reason | None" = None


# Each is followed by its detail or its cause, if it has one.
_TEMPLATES = {
    # What keeps a host or a device from new claims.
    "host_cordoned": "{host} is cordoned",
    "agent_silent": "{host}'s agent is silent",
    "unconfirmed": "{host} may have claims that a restore has lost",
    "compute_disabled": "{host} is disabled in Nova",
    "host_in_kubernetes": "{host} belongs to Kubernetes",
    "device_cordoned": "{device} is cordoned",
    "unhealthy": "{device} is unhealthy",
    "missing": "{device} is missing from its host's report",
    "device_in_kubernetes": "{device} belongs to Kubernetes",
    "kept": "some of {device} is kept for a claim that is waiting",
    "reserved": "some of {device} is reserved",
    "maintenance": "{device} has a maintenance window",
    "barred": "{device} cannot give {resource} now",
    "not_for_vm": "only a container can have {device}",
    "iommu_group_in_use": "{device} shares an IOMMU group with a device that is in use",
    "cleaning": "{units} is being cleaned",
    "quarantined": "{units} is quarantined",
    # Why a claim waits.
    "no_room": "there is no room",
    "never_fits": "it will never fit in this fleet, even if every claim ended",
    "over_quota": "the project's quota has no room{for_resource}",
    "quota_too_small": "it is larger than the project's whole quota of {amount} {resource}",
    "out_of_service": "there is no room that is in service",
    "behind_another": "the only room is kept for a claim that is ahead of it",
    "room_is_booked": "the only room is reserved, or closed for maintenance, before it would end",
    "awaits_reservation": "its reservation has not started",
    "reservation_in_use": "other claims draw on its reservation first, or some of that is not free",
    "exceeds_reservation": "it asks for what its reservation does not have",
    "keeps_too_little": "it may keep only half of the fleet's {resource} without a quota, and needs more",
    "held_up": "long-lived claims are in its way, and what it keeps beside them is idle",
    "preempting": "claims of a lower priority have been given notice",
    "undecided": "the search ran out of budget before it found a placement or ruled one out",
    # Why a claim is blocked, has failed, or has lost what it was given.
    "not_prepared": "on {host}, {device_id}",
    "overdue": "not ready within {amount} s on {host}",
    "move_undone": "its move was undone",
    "growth_undone": "its growth was undone",
}
CODES = tuple(_TEMPLATES)
HOST_WIDE_CODES = ("host_cordoned", "agent_silent", "unconfirmed", "host_in_kubernetes")
SICKNESS_CODES = ("missing", "unhealthy")
KUBERNETES_CODES = ("host_in_kubernetes", "device_in_kubernetes")


def describe_reason(reason: Reason | str, *, on: str | None = None) -> str:
    """Put a reason into words. The host's name is left out if the reader is known to be `on` that host.

    Ledgers of format 3 stored a claim's reason as text, which stands as it is.
    """
    if isinstance(reason, str):
        return reason
    host = "the host" if reason.host == on else reason.host
    if reason.device is None:
        device = host
    else:
        device = reason.device if reason.host == on else f"{reason.device} on {host}"
    words = _TEMPLATES.get(reason.code, reason.code).format(
        host=host,
        device=device,
        device_id=reason.device,
        units=f"slot {format_ranges(reason.slots)} of {device}" if reason.slots else device,
        resource=reason.resource,
        for_resource=f" for more {reason.resource}" if reason.resource else "",
        amount=reason.amount,
    )
    cause = None if reason.cause is None else describe_reason(reason.cause, on=on)
    return ": ".join(filter(None, (words, reason.detail, cause)))


def reason_text(reason: Reason | str | None) -> str | None:
    """Put a reason into words, if there is one."""
    return None if reason is None else describe_reason(reason)


def reason_value(reason: Reason | str | None) -> Reason | None:
    """Return a reason as a value, or None for one that a ledger of format 3 stored as text."""
    return reason if isinstance(reason, Reason) else None

"""Slotwise: an exact scheduler and ledger for GPUs and other devices.

The names here are the whole public Python API. Every module below is private, and may change.
"""

from typing import TYPE_CHECKING

from slotwise.model.answers import (
    Capacity,
    Condition,
    Count,
    DeviceStatus,
    Explanation,
    Holder,
    HostStatus,
    NumaStatus,
    PlanAnswer,
)
from slotwise.model.claims import Assignment, Attachment, Claim, Replica
from slotwise.model.errors import (
    BadInput,
    InUse,
    NameTaken,
    NoFit,
    NotFound,
    Refused,
    SlotwiseError,
    TooLarge,
    Unauthorized,
    Unavailable,
    Undecided,
    WrongUuid,
)
from slotwise.model.handles import Handle
from slotwise.model.hosts import Device, Host, Labels, NumaNode, Offer
from slotwise.model.requests import HostSelector, Need, Request, Rule

if TYPE_CHECKING:
    from slotwise.client.client import Client
else:

    def __getattr__(name):
        if name != "Client":
            raise AttributeError(f"module 'slotwise' has no attribute {name!r}")
        from slotwise.client.client import Client  # httpx is slow to load, and `--help` has no use for it

        return Client


__all__ = [
    "Assignment",
    "Attachment",
    "BadInput",
    "Capacity",
    "Claim",
    "Client",
    "Condition",
    "Count",
    "Device",
    "DeviceStatus",
    "Explanation",
    "Handle",
    "Holder",
    "Host",
    "HostSelector",
    "HostStatus",
    "InUse",
    "Labels",
    "NameTaken",
    "Need",
    "NoFit",
    "NotFound",
    "NumaNode",
    "NumaStatus",
    "Offer",
    "PlanAnswer",
    "Refused",
    "Replica",
    "Request",
    "Rule",
    "SlotwiseError",
    "TooLarge",
    "Unauthorized",
    "Unavailable",
    "Undecided",
    "WrongUuid",
]

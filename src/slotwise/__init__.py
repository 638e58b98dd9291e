"""Slotwise: an exact scheduler and ledger for GPUs and other devices.

The names here and in `slotwise.pools` are the whole public Python API. Every other module is private.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from slotwise.model.access import Token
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
    Shortfall,
    Tenancy,
    Verdict,
)
from slotwise.model.claim_changes import Relocation
from slotwise.model.claims import Assignment, Attachment, Claim, Replica
from slotwise.model.domains import Domain
from slotwise.model.errors import (
    AddressTaken,
    BadInput,
    Changed,
    DeviceFault,
    Forbidden,
    HistoryGone,
    InUse,
    NameTaken,
    NoFit,
    NotFound,
    NotReady,
    NotYet,
    OverQuota,
    Refused,
    SlotwiseError,
    TooLarge,
    Unauthorized,
    Unavailable,
    Undecided,
    WrongUuid,
)
from slotwise.model.events import Event, Units
from slotwise.model.fabric_domains import DomainStatus
from slotwise.model.fabric_imports import FabricDiff, Relabelling
from slotwise.model.fabrics import Fabric
from slotwise.model.faults import Fault, SickDevice
from slotwise.model.fixes import Fix, Fixes
from slotwise.model.handles import Handle
from slotwise.model.hosts import Device, Host, Labels, NumaNode, Offer
from slotwise.model.kubernetes import ResourceClaim, ZoneResource
from slotwise.model.launch_files import LaunchFile
from slotwise.model.networks import Allowance, Network, ProjectAllowance, VfSettings
from slotwise.model.orders import Unit
from slotwise.model.profiles import Profile
from slotwise.model.quotas import QuotaStatus
from slotwise.model.reasons import Reason
from slotwise.model.requests import HostSelector, Need, Request, Rule
from slotwise.model.reservations import Occupant, ReservationStatus, WindowStatus
from slotwise.model.restore_safeguards import Unconfirmed
from slotwise.model.usage import Usage, UsageRow

if TYPE_CHECKING:
    from slotwise.agent.kinds.interface import Kind
    from slotwise.client.client import Client
    from slotwise.hardware.actuator import Hands
else:
    # httpx is slow to load, and `--help` has no use for it.
    _LAZY = {"Client": "client.client", "Hands": "hardware.actuator", "Kind": "agent.kinds.interface"}

    def __getattr__(name):
        if name not in _LAZY:
            raise AttributeError(f"module 'slotwise' has no attribute {name!r}")
        return getattr(import_module(f"slotwise.{_LAZY[name]}"), name)


__all__ = [
    "AddressTaken",
    "Allowance",
    "Assignment",
    "Attachment",
    "BadInput",
    "Capacity",
    "Changed",
    "Claim",
    "Client",
    "Condition",
    "Count",
    "Device",
    "DeviceFault",
    "DeviceStatus",
    "Domain",
    "DomainStatus",
    "Event",
    "Explanation",
    "Fabric",
    "FabricDiff",
    "Fault",
    "Fix",
    "Fixes",
    "Forbidden",
    "Handle",
    "Hands",
    "HistoryGone",
    "Holder",
    "Host",
    "HostSelector",
    "HostStatus",
    "InUse",
    "Kind",
    "Labels",
    "LaunchFile",
    "NameTaken",
    "Need",
    "Network",
    "NoFit",
    "NotFound",
    "NotReady",
    "NotYet",
    "NumaNode",
    "NumaStatus",
    "Occupant",
    "Offer",
    "OverQuota",
    "PlanAnswer",
    "Profile",
    "ProjectAllowance",
    "QuotaStatus",
    "Reason",
    "Refused",
    "Relabelling",
    "Relocation",
    "Replica",
    "Request",
    "ReservationStatus",
    "ResourceClaim",
    "Rule",
    "Shortfall",
    "SickDevice",
    "SlotwiseError",
    "Tenancy",
    "Token",
    "TooLarge",
    "Unauthorized",
    "Unavailable",
    "Unconfirmed",
    "Undecided",
    "Unit",
    "Units",
    "Usage",
    "UsageRow",
    "Verdict",
    "VfSettings",
    "WindowStatus",
    "WrongUuid",
    "ZoneResource",
]

"""What the ledger keeps for the accelerator API. A new field needs a default, as in `records.py`."""

from datetime import datetime
from typing import Literal

from slotwise.model.base import Value
from slotwise.model.handles import Handle

RequestState = Literal["Initial", "BindStarted", "Bound", "BindFailed", "Unbound"]


class DeviceProfile(Value, frozen=True):
    """What a flavor or a port asks for. Each of its `groups` comes from one provider."""

    uuid: str
    name: str
    groups: tuple[dict[str, str], ...]
    created_at: datetime
    description: str | None = None


class Target(Value, frozen=True):
    """What Nova binds a request to. `provider` is a uuid as Placement gives it."""

    host: str
    provider: str
    instance: str


class Notice(Value, frozen=True):
    """An event that Nova has yet to take. A server that tries puts `due_at` off, so the others hold back."""

    due_at: datetime
    last_at: datetime
    attempts: int = 0


class AcceleratorRequest(Value, frozen=True):
    """One device of a guest. It holds nothing: its `unit` is one that the guest's allocation holds."""

    uuid: str
    project: str | None
    profile: str
    group: int
    resource_class: str
    created_at: datetime
    state: RequestState = "Initial"
    target: Target | None = None
    unit: tuple[str, str, int] | None = None  # as in `Allocation.keys`
    handle: Handle | None = None
    physical_network: str | None = None
    reason: str | None = None
    notice: Notice | None = None
    expires_at: datetime | None = None

"""The record of a released unit that waits to be cleaned."""

from msgspec.structs import replace

from slotwise.model.base import Value
from slotwise.model.networks import VfSettings
from slotwise.model.records.allocations import Allocation
from slotwise.model.requests import Attach
from slotwise.model.transitions import CleanupState, CleanupTrigger, next_cleanup_state


class Cleanup(Value, frozen=True):
    """A unit that a claim has given up on a managed host. Nobody gets it until the agent is done with it.

    It was `used` if it may have had its tenant. `skip` is an operator's word that it needs no cleaning.
    `project`, `claim`, `replica` and `network` are what they were in the order that prepared it.
    """

    uuid: str
    state: CleanupState
    allocation: Allocation
    attach: Attach
    used: bool
    reason: str | None = None
    skip: bool = False
    attempt: int = 0
    project: str | None = None
    claim: str | None = None
    replica: int | None = None
    network: VfSettings | None = None
    reservation: str | None = None
    """The uuid of the reservation that its claim drew on."""

    def after(self, trigger: CleanupTrigger) -> "Cleanup":
        """Return the cleanup in the state that `trigger` leads to. An illegal move raises."""
        return replace(self, state=next_cleanup_state(self.state, trigger))

"""The life of a claim, and of the units that it gives up. Only managed hosts move either along."""

from typing import Literal

ClaimState = Literal["granted", "ready", "blocked", "failed"]
CleanupState = Literal["cleaning", "quarantined"]
State = Literal[ClaimState, CleanupState, "free"]
Happening = Literal["prepared", "delayed", "broke", "overdue", "cleaned", "restored"]

_TRANSITIONS: dict[tuple[State, Happening], State] = {
    ("granted", "prepared"): "ready",
    ("granted", "broke"): "failed",
    ("granted", "overdue"): "failed",
    # A workload may be running by now, so nothing takes its devices away.
    ("ready", "delayed"): "blocked",
    ("ready", "broke"): "blocked",
    ("blocked", "prepared"): "ready",
    # Only an allocation made through Placement keeps its devices when it fails.
    ("failed", "prepared"): "ready",
    ("cleaning", "cleaned"): "free",
    ("cleaning", "broke"): "quarantined",
    ("quarantined", "restored"): "cleaning",
}


def after(state: State, happening: Happening) -> State:
    return _TRANSITIONS.get((state, happening), state)

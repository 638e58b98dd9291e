"""Taking steps with a kind of device, and saying how each went."""

from collections.abc import Callable, Mapping, Sequence

import structlog

from slotwise.agent.journal import Entry
from slotwise.agent.kinds.interface import Kind
from slotwise.agent.plan import Step, outcome
from slotwise.hardware.hands import Hands
from slotwise.model.errors import BadInput, InUse, NotYet, SlotwiseError
from slotwise.model.orders import Outcome, Unit, UnitKey

_log = structlog.get_logger()


def take(
    steps: Sequence[Step],
    kinds: Mapping[str, Kind],
    offered: frozenset[str],
    journal: Mapping[UnitKey, Entry],
    hands: Hands,
) -> list[Outcome]:
    """What is given up goes first, since it may be in the way."""
    live = {key: own.order.unit for key, own in journal.items() if not own.finished}
    outcomes = []
    for step in sorted(steps, key=lambda own: own.action == "prepare"):
        unit = step.entry.order.unit
        hands.others = tuple(other for key, other in live.items() if key != unit.key)
        outcomes.append(result := _take(step, kinds.get(step.entry.kind), unit.device in offered, hands))
        if step.action != "prepare" and result.result == "done":
            live.pop(unit.key, None)
    return outcomes


def _take(step: Step, kind: Kind | None, is_offered: bool, hands: Hands) -> Outcome:
    order = step.entry.order
    try:
        for act in _acts(step, kind) if kind else ():
            act(order.unit, hands)
    except (NotYet, BadInput) as error:  # the journal's disk may be full, which is no fault of the device
        return outcome(order, "waiting", error.detail) if is_offered else outcome(order, "done")
    except InUse as error:
        return outcome(order, "refused" if step.action == "prepare" else "waiting", error.detail)
    except SlotwiseError as error:
        return outcome(order, "failed", error.detail)
    except Exception as error:
        _log.exception("a step failed", device=order.unit.device)
        return outcome(order, "failed", repr(error))
    return outcome(order, "done")


def _acts(step: Step, kind: Kind) -> tuple[Callable[[Unit, Hands], None], ...]:
    return {"prepare": (kind.prepare,), "clean": (kind.clean, kind.release), "release": (kind.release,)}[
        step.action
    ]


def set_up(kinds: Mapping[str, Kind], hands: Hands) -> list[str]:
    troubles = []
    for name, kind in kinds.items():
        try:
            kind.set_up(hands)
        except Exception as error:
            troubles.append(f"setting up {name} failed: {error}")
    return troubles

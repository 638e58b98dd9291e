"""Running one step through a kind of device, and turning the way that it ends into an outcome."""

from collections.abc import Callable, Mapping

import structlog
from msgspec.structs import replace

from slotwise.agent.containers import interfaces
from slotwise.agent.containers.specs import require_no_container
from slotwise.agent.journal import Journal
from slotwise.agent.kinds.interface import Kind
from slotwise.agent.plan import Action, UnitStep, build_outcome
from slotwise.hardware.actuator import Hands
from slotwise.model.errors import BadInput, InUse, NotYet, SlotwiseError
from slotwise.model.orders import Outcome, Unit

_log = structlog.get_logger()


def run_step(
    step: UnitStep, kind: Kind | None, journal: Journal, hands: Hands, *, is_offered: bool
) -> Outcome:
    """Run the step, advance its journal entry if it succeeds, and return its outcome. This never raises.

    `kind` is None if the config no longer has the unit's kind. `is_offered` says whether the last survey
    offered the unit's device.
    """
    order = step.entry.order
    unit = replace(order.unit, is_new=not order.used and step.entry.stage != "delivered")
    try:
        if step.action == "clean":
            require_no_container(hands.root, step.entry)
            interfaces.take_back(hands, unit)
        elif step.action == "release":
            interfaces.forget(hands, unit)
        try:
            if kind:
                for method in _methods_for(step.action, kind):
                    hands.others = _other_live_units(journal, unit)
                    method(unit, hands)
        except NotYet:
            # A device that is not offered is gone, so there is nothing to give back or to wait for.
            if is_offered:
                raise
        journal.advance_stage(unit.key, "delivered" if step.action == "prepare" else "finished")
    except (NotYet, BadInput) as error:  # The journal's disk may be full, which is no fault of the device.
        return build_outcome(order, "waiting", error.detail)
    except InUse as error:
        return build_outcome(order, "refused" if step.action == "prepare" else "waiting", error.detail)
    except SlotwiseError as error:
        return build_outcome(order, "failed", error.detail)
    except Exception as error:
        _log.exception("a step failed", device=unit.device)
        return build_outcome(order, "failed", repr(error))
    return build_outcome(order, "done")


def set_up_kinds(kinds: Mapping[str, Kind], hands: Hands) -> list[str]:
    """Run every kind's `set_up`, and return a message for each kind that has failed."""
    errors = []
    for name, kind in kinds.items():
        try:
            kind.set_up(hands)
        except Exception as error:
            errors.append(f"setting up {name} failed: {error}")
    return errors


def _methods_for(action: Action, kind: Kind) -> tuple[Callable[[Unit, Hands], None], ...]:
    """Return the kind's methods that make up the action, in the order in which they run."""
    if action == "prepare":
        return (kind.prepare,)
    if action == "clean":
        return (kind.clean, kind.release)
    return (kind.release,)


def _other_live_units(journal: Journal, unit: Unit) -> tuple[Unit, ...]:
    """Return the machine's other units that are, or may still be, prepared."""
    return tuple(
        entry.order.unit
        for key, entry in journal.entries.snapshot.items()
        if key != unit.key and not entry.is_finished
    )

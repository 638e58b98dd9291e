"""Reads operators' cordons, dedications, drains, ends of quarantine and adoptions, and agents' progress."""

from typing import get_args

from slotwise.formats.fields import Field
from slotwise.formats.names import read_name
from slotwise.formats.slots import read_slot
from slotwise.model import limits
from slotwise.model.hosts import Adoption, Cordon, Dedication, Drain, Restoration
from slotwise.model.orders import Goal, Outcome, Progress, Result
from slotwise.model.requests import Attach


def read_cordon(field: Field) -> Cordon:
    field.allow_only_keys(*Cordon.__struct_fields__)
    return Cordon(field["device"].optional_text(), field["reason"].optional_text())


def read_dedication(field: Field) -> Dedication:
    field.allow_only_keys("projects")
    if not (projects := {read_name(item) for item in field["projects"].items()}):
        raise field["projects"].error("is missing or empty. Name the projects that may use the host.")
    return Dedication(tuple(sorted(projects)))


def read_drain(field: Field) -> Drain:
    """Read which hosts to drain, and why. A host that is listed twice counts once."""
    field.allow_only_keys(*Drain.__struct_fields__)
    hosts = tuple(dict.fromkeys(item.text() for item in field["hosts"].items(limits.HOSTS_IN_A_DRAIN)))
    if not hosts:
        raise field["hosts"].error("names no host. List those to drain.")
    return Drain(hosts, field["reason"].optional_text())


def read_restoration(field: Field) -> Restoration:
    """Read an operator's request to end the quarantine of a device."""
    field.allow_only_keys(*Restoration.__struct_fields__)
    return Restoration(field["device"].text(), field["skip_cleaning"].boolean(), _read_slots(field["slots"]))


def read_adoption(field: Field) -> Adoption:
    """Read which occupied units of a host are to become claims."""
    field.allow_only_keys(*Adoption.__struct_fields__)
    return Adoption(
        name=read_name(field["name"]) if field["name"] else None,
        devices=tuple(item.text() for item in field["devices"].items(limits.DEVICES)),
        slots=_read_slots(field["slots"]),
        attach=field["attach"].choice(get_args(Attach)),
    )


def read_progress(field: Field) -> Progress:
    """Read the outcomes of an agent's orders. Unknown keys pass, so that a newer agent is still heard."""
    return Progress(
        version=field["version"].optional_text() or "",
        outcomes=tuple(map(_read_outcome, field["outcomes"].items(limits.OUTCOMES))),
    )


def _read_slots(field: Field) -> tuple[int, ...]:
    return tuple(map(read_slot, field.items(limits.CELLS)))


def _read_outcome(field: Field) -> Outcome:
    for required_key in ("goal", "result"):
        field[required_key].text()  # This raises if the key is absent, where `choice` would give a default.
    return Outcome(
        grant=field["grant"].text(),
        device=field["device"].text(),
        slot=read_slot(field["slot"]),
        goal=field["goal"].choice(get_args(Goal)),
        result=field["result"].choice(get_args(Result)),
        reason=field["reason"].optional_text(),
        attempt=field["attempt"].integer(0, limits.AMOUNT, default=0),
    )

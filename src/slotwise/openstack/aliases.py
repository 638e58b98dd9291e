"""Nova's `[pci] alias`: a name for some devices, as the needs that will do for it."""

import re
from collections.abc import Iterator, Sequence
from typing import Any, Literal, get_args

from msgspec.structs import replace

from slotwise.documents.fields import Field, quoted, suggestion
from slotwise.model import limits
from slotwise.model.base import Value
from slotwise.model.requests import Need, Where
from slotwise.openstack.ini import Ini, Option
from slotwise.openstack.names import (
    PCI_TYPES,
    PF,
    REMOTE_VF,
    UNIT_PRODUCT_ID,
    VF,
    class_named,
    default_class,
    trait_traps,
    traits_named,
)
from slotwise.openstack.sections import ALIAS
from slotwise.openstack.specs import Spec, read_flag

NumaPolicy = Literal["legacy", "required", "preferred", "socket"]

_PLAIN = "type-PCI"
_KEYS = (
    *("name", "vendor_id", "product_id", "device_type", "numa_policy"),
    *("resource_class", "traits", "live_migratable", "capability_type"),
)


class Alias(Value, frozen=True):
    """Any of `choices` will do for each device. If `in_placement`, each is also a group of its own."""

    name: str
    place: str
    policy: NumaPolicy
    choices: tuple[Need, ...]
    in_placement: bool
    notes: tuple[str, ...]


def read_aliases(ini: Ini, specs: Sequence[Spec]) -> dict[str, Alias]:
    """`specs` say which classes the devices of some ids have."""
    in_placement = ini.is_on(("filter_scheduler", "pci_in_placement"))
    options, aliases = ini.every(*ALIAS), dict[str, Alias]()
    if len(options) > limits.DEVICES:
        raise options[-1].error(f"there are over {limits.DEVICES:,}, which is the limit. Use fewer.")
    for option in options:
        own = _alias(option, _entry(option), specs, in_placement)
        first = aliases.setdefault(own.name, own)
        if (own.policy, _type_of(own)) != (first.policy, _type_of(first)):
            raise option.error(
                f"{quoted(own.name)} has another device_type or numa_policy at {first.place}. Use one."
            )
        if own is not first:
            more = (need for need in own.choices if need not in first.choices)
            aliases[own.name] = replace(first, choices=(*first.choices, *more), notes=first.notes + own.notes)
    return aliases


def _type_of(alias: Alias) -> object:
    return alias.choices[0].type, alias.choices[0].not_types


def _entry(option: Option) -> dict[str, str]:
    if not isinstance(entry := option.json(), dict):
        raise option.error("must be one object. Give each alias a line of its own.")
    for key, value in entry.items():
        if key not in _KEYS:
            hint = suggestion(key, _KEYS)
            raise option.error(f"{quoted(key)} is unknown. {hint}The keys here are: {', '.join(_KEYS)}.")
        if not isinstance(value, str):
            raise option.error(f"{key} must be text. Put its value in quotes.")
        Field(value, option.note(key)).text(may_be_empty=True)
        if key.endswith("_id") and not re.fullmatch("[0-9a-fA-F]{4}", value):
            raise option.error(f'{key} is {quoted(value)}. Give exactly four hex digits, such as "10de".')
    if not entry.get("name", "").strip():
        raise option.error("has no name. Give it one.")
    if not (entry.get("resource_class") or {"vendor_id", "product_id"} <= entry.keys()):
        raise option.error("names no devices. Give vendor_id and product_id, or a resource_class.")
    return entry


def _alias(option: Option, entry: dict[str, str], specs: Sequence[Spec], in_placement: bool) -> Alias:
    vendor, product = (entry.get(key, "").lower() for key in ("vendor_id", "product_id"))
    of_type = _choice(option, entry, "device_type", (_PLAIN, PF, VF))
    named, traits, notes = entry.get("resource_class"), entry.get("traits", ""), []
    if not in_placement and vendor and product and (named or traits):
        notes.append("Nova ignores its resource_class and traits without pci_in_placement, and so does this")
        named, traits = None, ""
    if named:
        classes = [class_named(option, named)]
    else:
        classes = [default_class(vendor, product)] if in_placement else list(_classes(specs, vendor, product))
    where: Where = {}
    if "live_migratable" in entry:
        where["live_migratable"] = str(read_flag(option, "live_migratable", entry["live_migratable"])).lower()
    ids = {"vendor_id": vendor, "product_id" if of_type == PF else UNIT_PRODUCT_ID: product}
    choices = (
        Need(
            name,
            type=None if of_type == _PLAIN else of_type,
            traits=traits_named(option, traits),
            where=where | {k: v for k, v in ids.items() if v and name != default_class(vendor, product)},
            not_types={_PLAIN: tuple(sorted(PCI_TYPES)), None: (REMOTE_VF, PF)}.get(of_type, ()),
        )
        for name in dict.fromkeys(classes)
    )
    policy: NumaPolicy = _choice(option, entry, "numa_policy", get_args(NumaPolicy)) or "legacy"
    said = tuple(map(option.note, (*notes, *trait_traps(option, traits))))
    return Alias(entry["name"].strip(), option.place, policy, tuple(choices), in_placement, said)


def _choice(option: Option, entry: dict[str, str], key: str, known: tuple[str, ...]) -> Any:
    if key in entry and entry[key] not in known:
        raise option.error(f"{key} is {quoted(entry[key])}. Give one of {', '.join(known)}, in that case.")
    return entry.get(key)


def _classes(specs: Sequence[Spec], vendor: str, product: str) -> Iterator[str]:
    """Without Placement, Nova goes by ids alone, whatever class an entry gives."""
    taking = [spec for spec in specs if spec.takes_ids(vendor, product)]
    for spec in taking:
        yield spec.resource_class or default_class(vendor, product)
        if spec.address.is_any and not (spec.devname or spec.is_remote):
            return
    if not taking:  # as in a controller's config
        yield default_class(vendor, product)

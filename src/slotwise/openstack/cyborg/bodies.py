"""Reads the accelerator API's bodies: a device profile, and the patches that bind requests."""

import re
from datetime import datetime
from typing import NamedTuple
from uuid import UUID

from slotwise.formats.fields import Field, quoted
from slotwise.model.accelerators import UNITS_IN_A_PROFILE, BindTarget, DeviceProfile, amounts_in
from slotwise.model.standard_names import CUSTOM

_PROFILE_NAME = re.compile(r"[A-Za-z0-9_-]{1,255}")
_UUID = re.compile(r"[0-9a-f]{8}(-?[0-9a-f]{4}){3}-?[0-9a-f]{12}", re.IGNORECASE)
_DEVICE_CLASSES = ("FPGA", "GPU", "VGPU", "PGPU", "QAT", "NIC", "SSD", "SRIOV_NET_VF")
_TARGET_PATHS = ("hostname", "device_rp_uuid", "instance_uuid")
_PATCH_PATHS = (*_TARGET_PATHS, "project_id")


class BindPatch(NamedTuple):
    """A patch that binds a request to `target`, or unbinds it if that is None."""

    target: BindTarget | None
    project: str | None


def as_uuid(text: str) -> str | None:
    """Return the text as a canonical UUID, or None if it is not one."""
    return str(UUID(text)) if _UUID.fullmatch(text) else None


def read_uuid(field: Field) -> str:
    if (uuid := as_uuid(field.text())) is None:
        raise field.error(f"{quoted(field.value)} is not a UUID. Copy it from the list.")
    return uuid


def read_device_profile(body: Field, default_uuid: str, now: datetime) -> DeviceProfile:
    """Read the list of exactly one profile that Cyborg's clients send."""
    if not isinstance(body.value, list) or len(body.value) != 1:
        raise body.error('must be a list of one profile. Write [{"name": ..., "groups": [...]}].')
    return read_profile(body.items()[0], default_uuid, now)


def read_profile(field: Field, default_uuid: str, now: datetime) -> DeviceProfile:
    field.allow_only_keys("name", "groups", "description", "uuid")
    if not _PROFILE_NAME.fullmatch(name := field["name"].text()) or as_uuid(name):
        raise field["name"].error(
            f"{quoted(name)} is not a valid name. Use up to 255 letters, digits, '_' and '-', and no UUID."
        )
    groups = tuple(map(_read_group, field["groups"].items()))
    if not 0 < sum(sum(amounts_in(group).values()) for group in groups) <= UNITS_IN_A_PROFILE:
        raise field["groups"].error(
            f'must ask for 1 to {UNITS_IN_A_PROFILE} devices. Write it like [{{"resources:PGPU": "1"}}].'
        )
    description = field["description"].text(may_be_empty=True) if field["description"] else None
    return DeviceProfile(
        read_uuid(field["uuid"]) if field["uuid"] else default_uuid, name, groups, now, description
    )


def read_patches(body: Field) -> dict[str, BindPatch]:
    """Return the patch for each request's uuid. Either all of them bind, or all unbind."""
    patches = {read_uuid(key): _read_patch(steps) for key, steps in body.entries(UNITS_IN_A_PROFILE * 2)}
    if len({patch.target is None for patch in patches.values()}) != 1:
        raise body.error("must bind some requests, or unbind some. Give a patch for each, all of one op.")
    return patches


def _read_group(field: Field) -> dict[str, str]:
    group = {}
    for key, value in field.entries():
        kind, _, name = (part.strip() for part in key.text().partition(":"))
        if f"{kind}:{name}" in group:
            raise key.error("is listed twice. Keep one.")
        group[f"{kind}:{name}"] = _read_group_value(key, kind, name, value)
    if not amounts_in(group):
        raise field.error('asks for no device. Add a key like "resources:PGPU": "1".')
    return group


def _read_group_value(key: Field, kind: str, name: str, value: Field) -> str:
    """Check one entry of a group, whose key is `kind:name`, and return its value as text."""
    if kind == "resources":
        if not (name in _DEVICE_CLASSES or CUSTOM.fullmatch(name)):
            raise key.error(f"is not a class of device. Use {', '.join(_DEVICE_CLASSES)} or CUSTOM_….")
        return str(value.integer(1, UNITS_IN_A_PROFILE))
    if kind == "trait":
        if not CUSTOM.fullmatch(name):
            raise key.error("is not a custom trait. Spell it like CUSTOM_A100.")
        if value.value not in ("required", "forbidden"):
            raise value.error(f"cannot be {quoted(value.value)}. Use required or forbidden.")
    elif kind != "accel" or not name:
        raise key.error("unknown key. Start it with resources:, trait: or accel:.")
    return value.text()


def _read_patch(field: Field) -> BindPatch:
    steps = [step.allow_only_keys("op", "path", "value") for step in field.items()]
    if (ops := {step["op"].text() for step in steps}) not in ({"add"}, {"remove"}):
        raise field.error("must have steps that all add, or all remove. Use one op.")
    values = {step["path"].text().lstrip("/"): step["value"] for step in steps}
    if unknown := values.keys() - _PATCH_PATHS:
        raise field.error(f"has the unknown path {quoted(min(unknown))}. Use /{', /'.join(_PATCH_PATHS)}.")
    if ops == {"remove"}:
        return BindPatch(None, None)
    if absent := [path for path in _TARGET_PATHS if path not in values]:
        raise field.error(f"lacks /{' and /'.join(absent)}. A bind needs /{', /'.join(_TARGET_PATHS)}.")
    host, provider, instance = (values[path] for path in _TARGET_PATHS)
    project = values["project_id"].text() if "project_id" in values else None
    return BindPatch(BindTarget(host.text(), read_uuid(provider), read_uuid(instance)), project)

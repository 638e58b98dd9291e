"""Reads the copy of a Cyborg service that `slotwise import cyborg` sends, and defines the answer."""

from collections import Counter
from datetime import datetime
from typing import NamedTuple

from slotwise.formats.fields import Field, quoted
from slotwise.model import limits
from slotwise.model.accelerators import UNITS_IN_A_PROFILE, BindTarget, DeviceProfile
from slotwise.model.base import Value
from slotwise.model.errors import BadInput
from slotwise.model.handles import pci_address
from slotwise.openstack.cyborg.bodies import read_profile, read_uuid


class BoundRequest(NamedTuple):
    """A request that Cyborg has bound. `location` is its device's PCI address, or its mdev's UUID."""

    uuid: str
    profile: str
    group: int
    target: BindTarget
    location: str


class CyborgCopy(NamedTuple):
    """What a Cyborg service holds."""

    profiles: list[DeviceProfile]
    bound: list[BoundRequest]
    other_states: dict[str, str]  # This has the state of each request that is not bound, by its uuid.
    providers: set[str]  # These are the uuids of those that Cyborg has made in Placement.


class ImportResult(Value, frozen=True):
    """How much an import has changed. `left_out` has a sentence for each thing that it did not carry over."""

    device_profiles: int
    requests: int
    guests: int
    removed_providers: int
    left_out: list[str]


def read_copy(body: Field, now: datetime) -> CyborgCopy:
    """Read Cyborg's own lists of profiles, requests and deployables."""
    body.allow_only_keys("device_profiles", "arqs", "deployables")
    profiles = [_read_profile(field, now) for field in body["device_profiles"].items(limits.PROFILES)]
    requests = [(read_uuid(field["uuid"]), field) for field in body["arqs"].items(limits.CYBORG_RECORDS)]
    deployables = body["deployables"].items(limits.CYBORG_RECORDS)
    _require_distinct(body["device_profiles"], [key for each in profiles for key in (each.name, each.uuid)])
    _require_distinct(body["arqs"], [uuid for uuid, _ in requests])
    states = {uuid: field["state"].text() for uuid, field in requests}
    return CyborgCopy(
        profiles,
        [_read_bound_request(uuid, field) for uuid, field in requests if states[uuid] == "Bound"],
        {uuid: state for uuid, state in states.items() if state != "Bound"},
        {read_uuid(field["rp_uuid"]) for field in deployables if field["rp_uuid"]},
    )


def _require_distinct(listing: Field, keys: list[str]) -> None:
    if repeated := [key for key, count in Counter(keys).items() if count > 1]:
        raise listing.error(f"lists {quoted(repeated[0])} twice. Delete one of them in Cyborg.")


def _read_profile(field: Field, now: datetime) -> DeviceProfile:
    # The operator never sees this body, so an error must name the profile.
    known = {key: field[key].value for key in ("uuid", "name", "description", "groups")}
    named = Field(known, f"Cyborg's device profile {quoted(field['name'].text())}")
    try:
        return read_profile(named, read_uuid(named["uuid"]), now)
    except BadInput as error:
        raise BadInput(
            f"{error.detail} To change the profile, delete it in Cyborg and create it again."
        ) from None


def _read_bound_request(uuid: str, field: Field) -> BoundRequest:
    named = Field(field.value, f"Cyborg's request {uuid}")
    provider, instance = read_uuid(named["device_rp_uuid"]), read_uuid(named["instance_uuid"])
    return BoundRequest(
        uuid,
        named["device_profile_name"].text(),
        named["device_profile_group_id"].integer(0, UNITS_IN_A_PROFILE),
        BindTarget(named["hostname"].text(), provider, instance),
        _read_location(named),
    )


def _read_location(request: Field) -> str:
    handle_type = request["attach_handle_type"]
    if handle_type.text() == "MDEV":
        return read_uuid(request["attach_handle_uuid"])
    if handle_type.text() != "PCI":
        raise handle_type.error(f"is {quoted(handle_type.value)}, and not PCI or MDEV. Shelve its guest.")
    info = request["attach_handle_info"]
    parts = (info[part].text() for part in ("domain", "bus", "device", "function"))
    if (address := pci_address("{}:{}:{}.{}".format(*parts))) is None:
        raise info.error("is not a PCI address. Shelve its guest.")
    return address

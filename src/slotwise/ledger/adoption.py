"""Turns units that are in use outside the ledger into claims."""

import re
from collections import Counter
from collections.abc import Iterator
from datetime import datetime
from uuid import UUID, uuid5

from msgspec.structs import replace

from slotwise.ledger.derived_changes import next_generations
from slotwise.ledger.hosts import find_device, find_host
from slotwise.model.errors import NameTaken
from slotwise.model.hosts import Adoption
from slotwise.model.records.allocations import Allocation, Footprint
from slotwise.model.records.consumers import Consumer
from slotwise.model.records.registry import Change, by_uuid
from slotwise.model.requests import Need, Request
from slotwise.state.device import DeviceState, groups_held
from slotwise.state.fleet import Fleet
from slotwise.state.host import HostState


def adopt(fleet: Fleet, name: str, project: str, adoption: Adoption, seed: UUID, now: datetime) -> Change:
    """Make claims of a host's occupied units. One that conflicts with a held unit stays occupied."""
    claims = []
    for claim_name, share in adoptable_shares(find_host(fleet, name), adoption).items():
        if (project, claim_name) in fleet.claims:
            raise NameTaken(f"Project {project!r} has a claim named {claim_name!r}. Give another name.")
        uuid, request = str(uuid5(seed, claim_name)), _request_for(share, adoption)
        claims.append(Consumer(uuid, project, claim_name, "granted", now, request, (), (tuple(share),)))
    providers = (unit.provider for claim in claims for unit in claim.allocations)
    return Change(consumers=by_uuid(claims), generations=next_generations(fleet, providers))


def adoptable_shares(host: HostState, adoption: Adoption) -> dict[str, list[Allocation]]:
    """Return the occupied units that the adoption would take, by the name of their claim."""
    chosen_uuids = {find_device(host, device_id).uuid for device_id in adoption.devices}
    devices = [
        device
        for device in host.devices
        if device.provider.kubernetes.allocator == "slotwise"
        and (not chosen_uuids or device.provider.uuid in chosen_uuids)
    ]
    units = _clear_of_claims(host, [unit for device in devices for unit in _occupied_units(device, adoption)])
    return _group_into_claims(host, units, adoption.name)


def _group_into_claims(
    host: HostState, units: list[Allocation], given_name: str | None
) -> dict[str, list[Allocation]]:
    """Return the units by the name of their claim.

    Unless a name is given, each unit is a claim by itself. Units that IOMMU groups tie to one VM share a
    claim, which is named after the first of them.
    """
    joined_groups = _joined_groups([unit.footprint for unit in units if unit.footprint])
    units_by_claim: dict[str, list[Allocation]] = {}
    claim_names: dict[object, str] = {}
    for unit in units:
        groups = unit.footprint.groups if unit.footprint else ()
        key = next((joined_groups[group] for group in groups if group in joined_groups), unit)
        unit_name = _valid_name(f"{host.name}-{host.providers[unit.provider].device}-{unit.slots[0]}")
        claim_name = given_name or claim_names.setdefault(key, unit_name)
        units_by_claim.setdefault(claim_name, []).append(unit)
    return units_by_claim


def _joined_groups(footprints: list[Footprint]) -> dict[str, frozenset[str]]:
    """Map each IOMMU group that a VM takes to all the groups whose units must share a claim with its own."""
    taken = {group for footprint in footprints if footprint.takes_group for group in footprint.groups}
    joined: dict[str, frozenset[str]] = {}
    for footprint in footprints:
        groups = frozenset[str]().union(
            *(joined.get(group, {group}) for group in taken.intersection(footprint.groups))
        )
        joined |= dict.fromkeys(groups, groups)
    return joined


def _occupied_units(device: DeviceState, adoption: Adoption) -> Iterator[Allocation]:
    """Yield an allocation for each occupied slot of a device that overlaps nothing held or yielded."""
    held = [holding.allocation.footprint for holding in device.holdings if holding.allocation.footprint]
    for offer in device.offers:
        for slot in (slot for slot in offer.occupied if not adoption.slots or slot in adoption.slots):
            footprint = replace(
                device.footprint(offer, (slot,), for_vm=adoption.attach == "vm"),
                adopted=True,
                as_found=True,
                uuids=((slot, offer.occupants[slot]),) if slot in offer.occupants else (),
            )
            if not any(footprint.excludes(held_footprint) for held_footprint in held):
                held.append(footprint)
                need_name = _valid_name(f"{offer.resource_class.lower()}-{offer.type or ''}")
                yield Allocation(
                    need_name, device.provider.uuid, offer.resource_class, 1, offer.type, footprint
                )


def _clear_of_claims(host: HostState, units: list[Allocation]) -> list[Allocation]:
    """Return the units that no claim excludes through an IOMMU group."""
    held_groups = groups_held(host.devices)
    return [
        unit
        for unit in units
        if unit.footprint
        and not held_groups.excludes(unit.footprint.groups, taking=unit.footprint.takes_group)
    ]


def _request_for(share: list[Allocation], adoption: Adoption) -> Request:
    """Return a request that these units would meet."""
    counts = Counter(unit.need for unit in share)
    needs = {unit.need: Need(unit.resource_class, counts[unit.need], unit.type) for unit in share}
    return Request(needs, attach=adoption.attach)


def _valid_name(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9._]+", "-", text)[-200:].strip("._-")

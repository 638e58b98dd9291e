"""This command takes over from Cyborg, while its guests keep their devices.

A guest's allocation is on a provider that Cyborg made, which only counts. It moves to the very unit that the
guest has, which an agent reports as occupied. Cyborg's providers then go, since nothing could bind them.
"""

from datetime import datetime, timedelta

from msgspec.structs import replace

from slotwise.ledger.derived_changes import next_generations
from slotwise.model import limits
from slotwise.model.accelerators import AcceleratorRequest, DeviceProfile
from slotwise.model.errors import Refused
from slotwise.model.provider_trees import type_uuid
from slotwise.model.records.consumers import Consumer
from slotwise.model.records.providers import Provider
from slotwise.model.records.registry import Change, by_uuid, deleting
from slotwise.openstack.cyborg.commands import profiles
from slotwise.openstack.cyborg.commands.import_losses import describe_losses
from slotwise.openstack.cyborg.commands.import_matches import Match, match_units, refuse_import
from slotwise.openstack.cyborg.copies import CyborgCopy, ImportResult
from slotwise.state.fleet import Fleet


def import_copy(fleet: Fleet, copy: CyborgCopy, now: datetime) -> tuple[Change, ImportResult]:
    """Add all of the copy that the ledger lacks, or refuse."""
    providers = {uuid: fleet.providers[uuid] for uuid in sorted(copy.providers & fleet.providers.keys())}
    is_repeat = any(profile.name in fleet.device_profiles for profile in copy.profiles)
    if copy.providers and not (providers or is_repeat):
        refuse_import(["the ledger has none of Cyborg's providers"], "Run `slotwise import placement` first.")
    _require_removable(fleet, providers)
    new_requests = [request for request in copy.bound if request.uuid not in fleet.accelerator_requests]
    matches_by_guest = match_units(fleet, new_requests, providers.keys())
    matches = [match for of_guest in matches_by_guest.values() for match in of_guest]
    # Requests are listed by age, and a guest's devices must keep Cyborg's order through a hard reboot.
    requests = (
        _bound_request(fleet, match, now + timedelta(microseconds=position))
        for position, match in enumerate(matches)
    )
    change = replace(
        _add_profiles(fleet, copy.profiles),
        accelerator_requests=by_uuid(requests),
        consumers=by_uuid(
            _with_units(fleet.consumers[uuid], each) for uuid, each in matches_by_guest.items()
        ),
        providers=deleting(providers),
        generations=next_generations(fleet, (match.unit.provider for match in matches)),
    )
    left_out = [
        *(f"request {uuid}: it is {state}, and not Bound" for uuid, state in copy.other_states.items()),
        *(
            f"request {request.uuid}: instance {request.target.instance} has no allocation"
            for request in new_requests
            if request.uuid not in change.accelerator_requests
        ),
        # If none is left, an earlier import has removed them.
        *(
            f"provider {uuid}: the ledger lacks it"
            for uuid in sorted(copy.providers - providers.keys())
            if providers
        ),
        *describe_losses(fleet, providers.values()),
    ]
    return change, ImportResult(
        len(change.device_profiles), len(matches), len(matches_by_guest), len(providers), left_out
    )


def _require_removable(fleet: Fleet, providers: dict[str, Provider]) -> None:
    parents = {provider.parent for provider in fleet.providers.values() if provider.uuid not in providers}
    refuse_import(
        [
            f"provider {provider.name} is a host, an agent's, or the parent of another"
            for provider in providers.values()
            if provider.reported or provider.parent is None or provider.uuid in parents
        ],
        "Only Cyborg's own providers can be replaced. Check that the first URL is Cyborg's.",
    )
    # Cyborg disables a device by reserving its inventory, and the agent's device knows nothing of that.
    refuse_import(
        [
            f"provider {provider.name} is disabled"
            for provider in providers.values()
            if any(inventory.reserved for inventory in provider.inventories.values())
        ],
        "Cordon the agent's device in its place, and then set the provider's `reserved` to 0.",
    )


def _add_profiles(fleet: Fleet, copied: list[DeviceProfile]) -> Change:
    def is_present(profile: DeviceProfile) -> bool:
        present = fleet.device_profiles.get(profile.name)
        return present is not None and present.groups == profile.groups

    new_profiles = [profile for profile in copied if not is_present(profile)]
    refuse_import(
        [
            f"Slotwise has another device profile named {new.name}"
            for new in new_profiles
            if new.name in fleet.device_profiles
        ],
        "Delete Slotwise's, or Cyborg's if no guest has it.",
    )
    additions = [profiles.add(fleet, profile) for profile in new_profiles]
    if len(fleet.device_profiles) + len(additions) > limits.PROFILES:
        raise Refused(f"There would be over {limits.PROFILES:,} device profiles. Delete some.")
    return Change(
        device_profiles={name: each for added in additions for name, each in added.device_profiles.items()},
        custom_names={key: trait for added in additions for key, trait in added.custom_names.items()},
    )


def _with_units(guest: Consumer, matches: list[Match]) -> Consumer:
    """Return the guest with these units in place of what it holds on Cyborg's providers."""
    replaced = {match.request.target.provider for match in matches}
    kept = (allocation for allocation in guest.allocations if allocation.provider not in replaced)
    share = (*kept, *(match.unit for match in matches))
    return replace(guest, shares=(share,), generation=guest.generation + 1)


def _bound_request(fleet: Fleet, match: Match, created_at: datetime) -> AcceleratorRequest:
    request, unit = match
    target = replace(
        request.target, host=fleet.host_name(unit.provider), provider=type_uuid(unit.provider, unit.type)
    )
    return AcceleratorRequest(
        uuid=request.uuid,
        project=fleet.consumers[target.instance].project,
        profile=request.profile,
        group=request.group,
        resource_class=unit.resource_class,
        created_at=created_at,
        state="Bound",
        target=target,
        patched_at=created_at,
        slot=unit.slots[0],
    )

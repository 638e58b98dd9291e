"""These commands create, bind, expire and delete accelerator requests.

Only allocations hold devices, so none of them can leak one.
"""

from collections.abc import Iterable, Mapping
from datetime import datetime, timedelta
from typing import NamedTuple
from uuid import UUID, uuid5

from msgspec.structs import replace

from slotwise.formats.fields import quoted
from slotwise.model.accelerators import (
    UNBOUND_IN_A_PROJECT,
    AcceleratorRequest,
    BindTarget,
    DeviceProfile,
    amounts_in,
)
from slotwise.model.errors import BadInput, Forbidden, NotFound, Refused
from slotwise.model.records.registry import Change, deleting
from slotwise.openstack.cyborg.bodies import BindPatch
from slotwise.openstack.cyborg.commands import nova_events
from slotwise.openstack.cyborg.commands.transitions import transition
from slotwise.openstack.cyborg.commands.units import (
    allocation_of,
    attach_handle_of,
    find_fabric_refusal,
    held_slots,
)
from slotwise.state.fleet import Fleet

_IMAGE_KEYS = ("accel:bitstream_id", "accel:bitstream_name", "accel:function_id", "accel:function_name")


class RequestClock(NamedTuple):
    """The time now, and the `expiry`: how long a request lasts without a guest."""

    now: datetime
    expiry: timedelta

    @property
    def expires_at(self) -> datetime:
        return self.now + self.expiry


class AcceleratorCaller(NamedTuple):
    """Who calls the API. `is_service` says that the call has a service's token, as Nova's calls do."""

    project: str | None
    sees_all: bool
    is_service: bool

    def can_see(self, request: AcceleratorRequest) -> bool:
        return self.sees_all or (self.project is not None and request.project == self.project)

    def require_service(self) -> None:
        if not self.is_service:
            raise Forbidden(
                "Only Nova changes an instance's accelerators, so this needs a service token. "
                "Use the Compute API, and set send_service_user_token in nova.conf's [service_user]."
            )


def find(fleet: Fleet, caller: AcceleratorCaller, uuid: str) -> AcceleratorRequest:
    if (request := fleet.accelerator_requests.get(uuid)) is None or not caller.can_see(request):
        raise not_found_error(uuid)
    return request


def not_found_error(uuid: str) -> NotFound:
    return NotFound(
        f"There is no accelerator request {quoted(uuid)}. It may have been deleted, or have expired."
    )


def create(
    fleet: Fleet, project: str | None, profile: DeviceProfile, uuid_seed: UUID, clock: RequestClock
) -> Change:
    """Create an unbound request for each unit that the profile asks for."""
    requests: list[AcceleratorRequest] = []
    for group_index, group in enumerate(profile.groups):
        image = next((group[key] for key in _IMAGE_KEYS if key in group), None)
        for resource_class, amount in amounts_in(group).items():
            for _ in range(amount):
                request = AcceleratorRequest(
                    uuid=str(uuid5(uuid_seed, str(len(requests)))),
                    project=project,
                    profile=profile.name,
                    group=group_index,
                    resource_class=resource_class,
                    created_at=clock.now,
                    image=image,
                    expires_at=clock.expires_at,
                )
                requests.append(request)
    if fleet.accelerator_requests.unbound_by_project[project] + len(requests) > UNBOUND_IN_A_PROJECT:
        raise Refused(f"A project may have {UNBOUND_IN_A_PROJECT:,} unbound requests. Delete some.")
    return Change(accelerator_requests={request.uuid: request for request in requests})


def patch(
    fleet: Fleet, caller: AcceleratorCaller, patches: Mapping[str, BindPatch], clock: RequestClock
) -> Change:
    """Bind or unbind requests. The same patches, sent again, change nothing."""
    caller.require_service()
    changed: dict[str, AcceleratorRequest | None] = {}
    for uuid, (target, project) in patches.items():
        request = find(fleet, caller, uuid)
        if target is None:
            changed[uuid] = _unbind(request, clock)
        elif request.target is None:
            changed |= _delete_stale_requests(fleet, target.instance)
            guest = fleet.consumers.get(target.instance)
            # An admin evacuates others' guests, and their owners must still be able to reboot them.
            owner = project or (guest.project if guest and caller.sees_all else request.project)
            started = replace(
                transition(request, "bind_requested"),
                project=owner,
                target=target,
                patched_at=clock.now,
                expires_at=None,
            )
            changed[uuid] = _assign_slot(fleet, started, target, filter(None, changed.values()), clock)
        elif request.target != target:
            raise Refused(
                f"Request {uuid} is for instance {request.target.instance} already. Unbind it first."
            )
    return Change(accelerator_requests=changed)


def delete(caller: AcceleratorCaller, requests: Iterable[AcceleratorRequest]) -> Change:
    """Delete those of the requests that the caller can see. Only a service may delete one with a target."""
    visible = list(filter(caller.can_see, requests))
    if any(request.target for request in visible):
        caller.require_service()
    return Change(accelerator_requests=deleting(request.uuid for request in visible))


def advance(fleet: Fleet, uuids: Iterable[str], clock: RequestClock) -> Change:
    """Bring requests up to date with what agents, allocations and time have done."""
    changed: dict[str, AcceleratorRequest | None] = {}
    for request in fleet.accelerator_requests.with_uuids(uuids):
        if (advanced := _advance_request(fleet, request, clock)) != request:
            changed[request.uuid] = advanced
    return Change(accelerator_requests=changed)


def _unbind(request: AcceleratorRequest, clock: RequestClock) -> AcceleratorRequest:
    return replace(
        transition(request, "unbind_requested"),
        target=None,
        patched_at=clock.now,
        slot=None,
        reason=None,
        notice=None,
        expires_at=clock.expires_at,
    )


def _delete_stale_requests(fleet: Fleet, instance: str) -> dict[str, None]:
    """Delete an instance's earlier requests, or refuse the bind if they are all still in use.

    Nova leaves the requests of some failed builds behind, and would attach them on the next host too.
    """
    guest, earlier = fleet.consumers.get(instance), fleet.accelerator_requests.bound_to(instance)
    if earlier and all(
        guest
        and request.patched_at
        and guest.created_at <= request.patched_at
        and allocation_of(fleet, request)
        for request in earlier
    ):
        raise BadInput(f"Instance {instance} already has accelerator requests. Delete those first.")
    return dict.fromkeys(request.uuid for request in earlier)


def _assign_slot(
    fleet: Fleet,
    request: AcceleratorRequest,
    target: BindTarget,
    earlier_in_patch: Iterable[AcceleratorRequest],
    clock: RequestClock,
) -> AcceleratorRequest:
    """Give the request a slot of its guest's allocation that no other request has, or fail the bind."""
    taken_slots = {
        earlier.slot
        for earlier in earlier_in_patch
        if (earlier.target, earlier.resource_class) == (target, request.resource_class)
    }
    free_slots = (
        (allocation, slot) for allocation, slot in held_slots(fleet, request) if slot not in taken_slots
    )
    allocation, slot = next(free_slots, (None, None))
    if allocation is None:
        reason = (
            f"the instance's allocation has no {request.resource_class} left on provider {target.provider}"
        )
    elif (host := fleet.host_name(allocation.provider)) != target.host:
        reason = f"provider {target.provider} is on {host}, not on {target.host}"
    elif request.image and request.image.lower() != (allocation.type or "").lower():
        reason = (
            f"the profile wants the image {request.image}, but not its type's trait, so it was not allocated"
        )
    elif fabric_refusal := find_fabric_refusal(fleet, target):
        reason = fabric_refusal
    else:
        return _complete_bind_if_prepared(fleet, replace(request, slot=slot), target, clock)
    return _fail_bind(request, reason, clock)


def _advance_request(
    fleet: Fleet, request: AcceleratorRequest, clock: RequestClock
) -> AcceleratorRequest | None:
    """Return the request as it should be now, or None if it has expired."""
    if request.target and request.state == "BindStarted":
        return _complete_bind_if_prepared(fleet, request, request.target, clock)
    has_guest = request.target and request.target.instance in fleet.consumers
    # A failed request stays with its guest, or a reboot would go ahead with only the others.
    if has_guest and (request.state == "BindFailed" or allocation_of(fleet, request)):
        return replace(request, expires_at=None) if request.expires_at else request
    if request.expires_at is None:
        return replace(request, expires_at=clock.expires_at)
    return request if clock.now < request.expires_at else None


def _complete_bind_if_prepared(
    fleet: Fleet, request: AcceleratorRequest, target: BindTarget, clock: RequestClock
) -> AcceleratorRequest:
    """End the bind, well or badly, unless the target host's agent is still preparing the unit.

    Only that host counts: an evacuated guest also holds units on one that may never answer.
    """
    guest = fleet.consumers.get(target.instance)
    if guest and target.host in guest.preparation.pending and allocation_of(fleet, request):
        has_failed = guest.state == "failed" and len(guest.preparation.pending) == 1
        return _fail_bind(request, guest.preparation.pending[target.host], clock) if has_failed else request
    if isinstance(handle_or_reason := attach_handle_of(fleet, request), str):
        return _fail_bind(request, handle_or_reason, clock)
    return replace(transition(request, "bind_succeeded"), notice=nova_events.new_event(clock.now))


def _fail_bind(request: AcceleratorRequest, reason: str, clock: RequestClock) -> AcceleratorRequest:
    return replace(
        transition(request, "bind_failed"), slot=None, reason=reason, notice=nova_events.new_event(clock.now)
    )

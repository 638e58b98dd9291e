"""Decides whether the units that kube-scheduler gave a claim may be prepared. Its slices may be stale."""

import re
from collections.abc import Iterable
from typing import Any, NamedTuple, get_args

from msgspec.structs import replace

from slotwise.agent.plan import units_conflict
from slotwise.attach.cdi import CdiVariant
from slotwise.formats.fields import Field, KeyReaders
from slotwise.kubernetes.api_types import DRIVER_NAME, AllocatedDevice, DeviceAllocation, DraClaim
from slotwise.kubernetes.dra.checkpoint import Checkpoint, ClaimReference, HeldUnit
from slotwise.kubernetes.dra.units import DraUnit, list_units
from slotwise.model.errors import InUse, NotYet, Refused
from slotwise.model.fabric_partitions import find_switch_refusal
from slotwise.model.hosts import Host
from slotwise.model.iommu import takes_groups
from slotwise.model.orders import Order, Unit
from slotwise.model.records.allocations import mode_name
from slotwise.model.requests import Attach

_RESCHEDULE_ADVICE = "Delete the pod, so that it is scheduled again"
_POD_CLAIM_NAME_ANNOTATION = "resource.kubernetes.io/pod-claim-name"
_DNS_LABEL = re.compile(r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?")
_PARAMETER_READERS: KeyReaders = {
    "attach": lambda field: field.choice(get_args(Attach)),
    "cdi": lambda field: tuple(sorted({item.choice(get_args(CdiVariant)) for item in field.items()})),
}


class _Parameters(NamedTuple):
    """What a claim or its DeviceClass tells this driver about a device."""

    attach: Attach = "container"
    cdi: tuple[CdiVariant, ...] = ()


def admit_claim(
    checkpoint: Checkpoint, host: Host, node_name: str, claim: DraClaim, grant: str
) -> Checkpoint:
    """Return the checkpoint with the claim's units held under `grant`, or raise a refusal.

    The error is `NotYet` if a cleaning is in the way.
    """
    if not host.managed:
        raise Refused("this host's agent changes nothing. Set `manage: true` in its config")
    if claim.status.allocation is None:
        raise Refused("the claim is not allocated")
    reference = ClaimReference(claim.metadata.uid, claim.metadata.namespace, claim.metadata.name)
    units_by_name = {unit.name: unit for device in host.devices for unit in list_units(device)}
    holds, allocation = list(checkpoint.holds), claim.status.allocation.devices
    whole_vm_devices = []
    for allocated in allocation.results:
        if allocated.driver != DRIVER_NAME:
            continue
        if allocated.admin_access:
            raise Refused(
                f"request {allocated.request} asks for adminAccess, which this driver does not give"
            )
        unit = units_by_name.get(allocated.device)
        if allocated.pool != node_name or unit is None:
            raise Refused(f"{node_name} does not offer {allocated.device} any more. {_RESCHEDULE_ADVICE}")
        if unit.device.id not in checkpoint.owned:
            raise Refused(f"{unit.device.id} does not belong to Kubernetes now. {_RESCHEDULE_ADVICE}")
        if unit.device.id in checkpoint.cordoned:
            raise Refused(f"{unit.device.id} is cordoned, or has been given a fault. {_RESCHEDULE_ADVICE}")
        parameters = _read_parameters(allocation, allocated)
        order = _build_order(unit, _main_request(allocated), reference, parameters.attach, grant)
        _require_no_conflict(order, holds)
        hold = HeldUnit(reference, unit.name, order, place=unit.location, cdi_variants=parameters.cdi)
        holds.append(replace(hold, pod_claim_name=_read_pod_claim_name(claim)) if hold.is_for_vm else hold)
        if parameters.attach == "vm" and unit.offer.whole:
            whole_vm_devices.append(unit.device.attributes)
    if refusal := find_switch_refusal(whole_vm_devices, "KubeVirt"):
        raise Refused(refusal)
    return replace(checkpoint, holds=tuple(holds))


def _main_request(allocated: AllocatedDevice) -> str:
    """Return the name of the request that a device is for, without that of a subrequest."""
    return allocated.request.partition("/")[0]


def _read_pod_claim_name(claim: DraClaim) -> str | None:
    """Return the pod's name for a claim that a template has made. It goes into a path, so it is checked."""
    name = claim.metadata.annotations.get(_POD_CLAIM_NAME_ANNOTATION)
    if name and not _DNS_LABEL.fullmatch(name):
        raise Refused(f"the claim's annotation {_POD_CLAIM_NAME_ANNOTATION} is no DNS label. Remove it")
    return name or None


def _build_order(unit: DraUnit, request: str, claim: ClaimReference, attach: Attach, grant: str) -> Order:
    offer, footprint = unit.offer, unit.footprint
    if attach == "vm" and offer.not_for_vm:
        raise Refused(f"{unit.device.id} is not for a VM: {offer.not_for_vm}")
    granted_unit = Unit(
        grant=grant,
        device=unit.device.id,
        slot=unit.slot,
        resource_class=offer.resource_class,
        type=offer.type,
        mode=mode_name(footprint.mode),
        whole=offer.whole,
        attach=attach,
    )
    return Order(
        "prepare",
        granted_unit,
        replace(footprint, grant=grant, takes_group=takes_groups(offer, for_vm=attach == "vm")),
        cdi_name=f"{claim.uid}-{request}",
        request=request,
    )


def _read_parameters(allocation: DeviceAllocation, allocated: AllocatedDevice) -> _Parameters:
    """Return a device's parameters, each by the last configuration that has it.

    The DeviceClass's configurations are listed before the claim's, so the claim's win.
    """
    values: dict[str, Any] = {}
    request_names = {allocated.request, _main_request(allocated)}
    for config in allocation.config:
        is_for_request = not config.requests or request_names.intersection(config.requests)
        if config.opaque.driver == DRIVER_NAME and is_for_request:
            field = Field(config.opaque.parameters, "the parameters")
            values |= field.allow_only_keys(*_PARAMETER_READERS, "apiVersion", "kind").read_optional(
                _PARAMETER_READERS
            )
    return _Parameters(**values)


def _require_no_conflict(order: Order, holds: Iterable[HeldUnit]) -> None:
    """Raise if a held unit excludes the order's. One claim may have several devices of an IOMMU group.

    The messages do not name the other claim, since they go into the events of a tenant's pod.
    """
    unit = order.unit
    for hold in holds:
        if not units_conflict(hold.order, order):
            continue
        if hold.state == "cleaning":
            raise NotYet(f"{unit.device} is still being cleaned")
        if hold.order.unit.grant != unit.grant or hold.order.unit.device == unit.device:
            raise InUse(f"that part of {unit.device} is {hold.state} already. {_RESCHEDULE_ADVICE}")

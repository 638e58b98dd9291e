"""What the driver must remember: which devices are Kubernetes', and which units its claims hold.

Nothing here has an effect. The driver writes a changed checkpoint to disk before anything follows from it.
The fields of the three classes are a released format.

A unit's state follows from the goal of its order:

    held ("prepare") -> cleaning ("clean" or "release") -> gone from the checkpoint
    held or cleaning -> quarantined ("leave"), if its step has failed -> cleaning, once it is restored
"""

from collections.abc import Mapping

from msgspec.structs import replace

from slotwise.agent.kubernetes_ownership import with_group_mates, with_kubernetes_allocator
from slotwise.agent.plan import find_offer
from slotwise.attach.cdi import CDI_KIND, CdiVariant, variant_name
from slotwise.kubernetes.dra.slices import PublishedDevice
from slotwise.kubernetes.dra.units import list_units
from slotwise.model.base import Value
from slotwise.model.hosts import Device, Host
from slotwise.model.kubernetes import HoldState, ResourceClaim
from slotwise.model.orders import Order, Orders, Outcome, UnitKey

METADATA_CDI_KIND = "slotwise.local/metadata"
_STATES_BY_GOAL: dict[str, HoldState] = {"prepare": "held", "leave": "quarantined"}


class ClaimReference(Value, frozen=True):
    """What identifies a ResourceClaim."""

    uid: str
    namespace: str
    name: str

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}"


class HeldUnit(Value, frozen=True):
    """One unit, from when its claim is first prepared until it is clean again."""

    claim: ClaimReference
    name: str  # This is its name in the ResourceSlices.
    order: Order
    lingers: bool = False  # It is unclean, although the kubelet is told that the claim is unprepared.
    reason: str | None = None  # This says why it is unclean, or could not be prepared.
    place: str | None = None  # This is its address, UUID or node, which stays if its device is renamed.
    cdi_variants: tuple[CdiVariant, ...] = ()  # Its claim asks for these variants of its CDI device.
    pod_claim_name: str | None = None  # A VM's pod has this name for a claim that a template has made.

    @property
    def cdi_devices(self) -> list[str]:
        """The CDI devices that the kubelet is to give to the containers which use the unit."""
        name = f"{CDI_KIND}={self.order.cdi_name}"
        names = [variant_name(name, variant) for variant in self.cdi_variants] or [name]
        return [*names, f"{METADATA_CDI_KIND}={self.order.cdi_name}"] if self.is_for_vm else names

    @property
    def is_for_vm(self) -> bool:
        return self.order.unit.attach == "vm"

    @property
    def state(self) -> HoldState:
        return _STATES_BY_GOAL.get(self.order.goal, "cleaning")


class Checkpoint(Value, frozen=True):
    """All that the driver keeps across restarts."""

    owned: frozenset[str] = frozenset()  # Kubernetes may allocate these devices, unless they are cordoned.
    cordoned: frozenset[str] = frozenset()  # These devices are cordoned in the ledger.
    holds: tuple[HeldUnit, ...] = ()

    def claim_holds(self, claim_uid: str, *states: HoldState) -> list[HeldUnit]:
        """Return a claim's units that are in any of these states."""
        return [hold for hold in self.holds if hold.claim.uid == claim_uid and hold.state in states]

    def device_holds(self, device_id: str) -> list[HeldUnit]:
        return [hold for hold in self.holds if hold.order.unit.device == device_id]


def with_ownership(
    checkpoint: Checkpoint, host: Host, ledger_orders: Orders, *, is_agreed: bool
) -> Checkpoint:
    """Return the checkpoint with the devices that Kubernetes owns now. `host` has the config's allocators.

    A device is given up at once. It is gained only when the ledger has nothing left on it, and has stopped
    offering it. The latter `is_agreed` if the ledger gave its orders after a report with these allocators.
    """
    configured = {device.id for device in host.devices if device.allocator == "kubernetes"}
    missing = checkpoint.owned - {device.id for device in host.devices}
    ledger_held = with_group_mates(host, {order.unit.device for order in ledger_orders.orders})
    confirmed = configured if is_agreed else configured & checkpoint.owned
    owned = (confirmed | missing) - ledger_held - _find_renamed_devices(checkpoint, host)
    cordoned = checkpoint.cordoned
    if is_agreed:
        cordoned = frozenset(
            device_id for device_id, known in ledger_orders.devices.items() if known.cordoned
        )
    return replace(checkpoint, owned=frozenset(owned), cordoned=cordoned)


def with_outcomes(checkpoint: Checkpoint, outcomes: Mapping[UnitKey, Outcome]) -> Checkpoint:
    """Return the checkpoint after the outcomes of an agent's round, without the units that are clean."""
    holds = (_apply_outcome(hold, outcomes.get(hold.order.unit.key)) for hold in checkpoint.holds)
    return replace(checkpoint, holds=tuple(hold for hold in holds if hold))


def with_claim_released(checkpoint: Checkpoint, claim_uid: str, *, lingers: bool = False) -> Checkpoint:
    """Return the checkpoint with a claim's units to be cleaned. If they linger, they leave the slices.

    A unit that could not be prepared is quarantined instead, or the next pod would get it too.
    """

    def release(hold: HeldUnit) -> HeldUnit:
        if hold.state != "held":
            return replace(hold, lingers=hold.lingers or lingers)
        order = replace(hold.order, goal="leave" if hold.reason else "clean", cdi_name=None)
        return replace(hold, order=order, lingers=lingers or bool(hold.reason))

    holds = (release(hold) if hold.claim.uid == claim_uid else hold for hold in checkpoint.holds)
    return replace(checkpoint, holds=tuple(holds))


def with_device_restored(checkpoint: Checkpoint, device_id: str, *, skip_cleaning: bool) -> Checkpoint:
    """Return the checkpoint with a device's quarantined units to be cleaned again, or only released.

    `skip_cleaning` also ends the cleaning of a unit that lingers.
    """

    def restore(hold: HeldUnit) -> HeldUnit:
        is_restorable = hold.state == "quarantined" or (skip_cleaning and hold.lingers)
        if hold.order.unit.device != device_id or not is_restorable:
            return hold
        order = replace(
            hold.order, goal="release" if skip_cleaning else "clean", attempt=hold.order.attempt + 1
        )
        return replace(hold, order=order, reason=None)

    return replace(checkpoint, holds=tuple(map(restore, checkpoint.holds)))


def merge_orders(checkpoint: Checkpoint, host: Host | None, ledger_orders: Orders) -> Orders:
    """Return the orders of both allocators. The ledger's are dropped where Kubernetes holds anything."""
    kubernetes_held = _find_held_devices(checkpoint, host or Host(""))
    is_for_this_machine = host is None or ledger_orders.machine in (None, host.machine)
    valid_orders = (
        order
        for order in ledger_orders.orders
        if is_for_this_machine and order.unit.device not in kubernetes_held
    )
    return replace(
        ledger_orders, orders=(*valid_orders, *map(_order_with_project, checkpoint.holds)), machine=None
    )


def devices_to_publish(checkpoint: Checkpoint, host: Host) -> list[PublishedDevice]:
    """Return the healthy devices that Kubernetes may allocate, each with its held and its unclean units."""
    allocatable_ids = checkpoint.owned - checkpoint.cordoned
    published = []
    for device in host.devices:
        if device.id in allocatable_ids and not device.fault:
            holds = checkpoint.device_holds(device.id)
            held = {hold.name: hold.order.footprint for hold in holds if hold.state == "held"}
            unclean = tuple(hold.order.footprint for hold in holds if hold.lingers)
            published.append(PublishedDevice(device, held, unclean))
    return published


def build_ledger_report(checkpoint: Checkpoint, host: Host) -> Host:
    """Return the host with what Kubernetes' claims hold of it.

    A device stays Kubernetes' for as long as anything is held on it, whatever the config says.
    """
    host = with_kubernetes_allocator(host, _find_held_devices(checkpoint, host))
    devices = (_with_holds_shown(device, checkpoint.device_holds(device.id)) for device in host.devices)
    return replace(host, devices=tuple(devices))


def _apply_outcome(hold: HeldUnit, outcome: Outcome | None) -> HeldUnit | None:
    """Return the unit after an outcome, or None if it has been given back."""
    order = hold.order
    if not outcome or (outcome.goal, outcome.attempt) != (order.goal, order.attempt):
        return hold
    if order.goal == "prepare":
        if outcome.result == "done":
            return replace(hold, order=replace(order, used=True, was_ready=True), reason=None)
        return replace(hold, reason=outcome.reason) if outcome.result == "failed" and not order.used else hold
    if outcome.result == "done":
        return None
    if outcome.result == "failed":
        return replace(hold, order=replace(order, goal="leave"), lingers=True, reason=outcome.reason)
    return replace(hold, reason=outcome.reason if hold.lingers else None)


def _order_with_project(hold: HeldUnit) -> Order:
    """Return the unit's order, with its namespace as its project. No project of the ledger has a slash."""
    unit = replace(hold.order.unit, project=f"namespace/{hold.claim.namespace}", claim=hold.claim.name)
    return replace(hold.order, unit=unit)


def _with_holds_shown(device: Device, holds: list[HeldUnit]) -> Device:
    """Return the device with the units' slots occupied, and with a list of their claims."""
    offers = list(device.offers)
    slots_by_claim: dict[ResourceClaim, list[int]] = {}
    for hold in holds:
        unit = hold.order.unit
        claim = ResourceClaim(
            hold.claim.namespace, hold.claim.name, unit.resource_class, (), unit.type, hold.state, hold.reason
        )
        slots_by_claim.setdefault(claim, []).append(unit.slot)
        if offer := find_offer(replace(device, offers=tuple(offers)), hold.order):
            occupied = tuple(sorted({*offer.occupied, unit.slot}))
            offers[offers.index(offer)] = replace(offer, occupied=occupied)
    claims = (replace(claim, slots=tuple(sorted(slots))) for claim, slots in slots_by_claim.items())
    return replace(device, offers=tuple(offers), resource_claims=tuple(claims))


def _find_held_devices(checkpoint: Checkpoint, host: Host) -> set[str]:
    """Return the devices on which Kubernetes holds anything, and those that share their IOMMU groups."""
    held_ids = {hold.order.unit.device for hold in checkpoint.holds}
    return with_group_mates(host, held_ids | _find_renamed_devices(checkpoint, host))


def _find_renamed_devices(checkpoint: Checkpoint, host: Host) -> set[str]:
    """Return the devices that are at the location of a held device which has gone."""
    present_ids = {device.id for device in host.devices}
    locations = {hold.place for hold in checkpoint.holds if hold.order.unit.device not in present_ids} - {
        None
    }
    if not locations:
        return set()
    return {
        device.id for device in host.devices if any(unit.location in locations for unit in list_units(device))
    }

"""Says in words what keeps one replica off one host. The solver vouches for each statement."""

from collections.abc import Iterator
from difflib import get_close_matches
from itertools import islice

from msgspec.structs import replace

from slotwise.model.hosts import PCPU
from slotwise.model.reasons import Reason, describe_reason
from slotwise.model.records.allocations import mode_of
from slotwise.model.requests import Need, Request, Rule
from slotwise.scheduler.demands import UNBOUNDED
from slotwise.scheduler.refusals.pairings import describe_broken_pairing
from slotwise.scheduler.refusals.phrases import (
    attribute_plural,
    count_with_noun,
    describe_attribute_match,
    describe_resource,
    join_with_and,
)
from slotwise.solver.budget import Budget
from slotwise.solver.fabric_partitions import free_partitions, is_fabric_gpu
from slotwise.solver.host_solver import HostSolver
from slotwise.solver.matching_offers import attribute_at, free_units_at, matching_origins, with_free_units
from slotwise.state.cost_model import NEUTRAL_COSTS
from slotwise.state.host import HostState
from slotwise.state.offer_obstacles import booking_obstacles, offer_obstacles

_MAX_OBSTACLES_SHOWN = 4
_OFTEN_UNKNOWN = ("numa", "socket", "pcie_switch", "pcie_root")


def describe_near_miss(host: HostState, request: Request, budget: Budget) -> str | None:
    """Name the first need that the host is short of, or else the first rule that it cannot keep."""
    if host.shape.has_fabric:
        fabric_host, host = host, host.ignoring_fabric_partitions()
        if HostSolver([request], NEUTRAL_COSTS, budget).fits(host, [1]):
            return _describe_partitions(fabric_host, request, budget)

    def fits(needs: dict[str, Need], rules: tuple[Rule, ...]) -> bool:
        return HostSolver([replace(request, needs=needs, rules=rules)], NEUTRAL_COSTS, budget).fits(host, [1])

    def free_units(need: Need) -> int:
        return _count_free_units(host, request, need, budget)

    if not fits(request.needs, ()):
        for name, need in request.needs.items():
            if not fits({name: need}, ()):
                supply = f"{min(free_units(need), need.count - 1)} free {_describe_need(need)}"
                obstacles = islice(
                    dict.fromkeys(_describe_obstacles(host, request, need)), _MAX_OBSTACLES_SHOWN
                )
                notes = [f"; {obstacle}" for obstacle in obstacles]
                notes += (
                    _hint_about_attribute(host, key, "hosts.where (--host-where)") for key in need.where
                )
                return f"{host.name} has {supply}, and the request is for {need.count}{''.join(notes)}"
        return f"{host.name} could serve each need alone, but they compete for the same units"
    for position, rule in enumerate(request.rules):
        if not fits(request.needs, request.rules[: position + 1]):
            needs = [request.needs[name] for name in rule.needs or request.needs]
            supplies = dict.fromkeys(f"{free_units(need)} free {_describe_need(need)}" for need in needs)
            caveat = ", given the rules before it" if position and fits(request.needs, (rule,)) else ""
            problem = _describe_broken_rule(host, request, rule, needs, budget)
            return f"{host.name} has {join_with_and(list(supplies))}, but {problem}{caveat}"
    return None


def _describe_partitions(host: HostState, request: Request, budget: Budget) -> str:
    """Say why a VM cannot have GPUs that only Fabric Manager's partitions keep from it."""
    count = sum(
        need.count
        for need in request.needs.values()
        if any(is_fabric_gpu(host, origin) for origin in matching_origins(host, need))
    )
    sizes = sorted(set(map(len, host.shape.partitions)))
    free_sizes = set(map(len, free_partitions(host)))
    if not sizes:
        problem = "none has all its GPUs on offer"
    elif count not in sizes:
        problem = f"its partitions have {join_with_and(list(map(str, sizes)))}, not {count}"
    elif count not in free_sizes:
        problem = f"no partition of {count} is all free"
    elif HostSolver([replace(request, rules=())], NEUTRAL_COSTS, budget).fits(host, [1]):
        problem = f"no free partition of {count} keeps the rules"
    else:
        problem = f"no free partition of {count} matches the needs"
    return (
        f"{host.name} has enough free GPUs, but a VM must get one partition of Fabric Manager, and {problem}"
    )


def _count_free_units(host: HostState, request: Request, need: Need, budget: Budget) -> int:
    """Count the free units that match a need.

    They are counted as for containers, since units that share an IOMMU group can all go to the same VM.
    """
    if need.resource_class == PCPU and host.has_cores:
        # Needs for one thread each would count the cores.
        return sum(free_units_at(host, origin) for origin in matching_origins(host, need))
    one_unit = replace(request, needs={"unit": replace(need, count=1)}, rules=(), attach="container")
    if request.attach != "container":
        open_to_vm = tuple(
            device
            for device in host.devices
            if not all(host.blocks(device, offer, for_vm=True) for offer in device.offers)
        )
        host = host.restricted_to(host.pools, open_to_vm)
    return HostSolver([one_unit], NEUTRAL_COSTS, budget).count_replicas(host, UNBOUNDED)


def _hint_about_attribute(host: HostState, attribute: str, host_option: str) -> str:
    """Return a hint to append if no unit has an attribute, because it is the host's or is misspelt."""
    unit_attributes = {
        *_OFTEN_UNKNOWN,
        "device",
        "type",
        *(key for device in host.devices for key in device.attributes),
    }
    if attribute in unit_attributes:
        return ""
    if attribute in host.attributes:
        return f" ({attribute} is the host's: put it in {host_option})"
    close_matches = get_close_matches(attribute.lower(), sorted(unit_attributes), n=1)
    return f" (did you mean {close_matches[0]}?)" if close_matches else ""


def _describe_need(need: Need) -> str:
    conditions = [
        *need.traits,
        *(describe_attribute_match(attribute, values) for attribute, values in need.where.items()),
    ]
    return describe_resource(need.resource_class, need.type) + (
        f" with {', '.join(conditions)}" if conditions else ""
    )


def _obstacles(host: HostState, need: Need, *, for_vm: bool) -> Iterator[Reason]:
    """Yield what keeps matching units from a need, where a count of claims would not show it."""
    for position, offer_position in matching_origins(host, need):
        if offer_position is None:
            yield from host.pools[position].withheld
            if host.pools[position].kept:
                yield Reason("kept", host.name)
            yield from booking_obstacles(host, host.providers_with_roles[host.pools[position].provider])
            continue
        device = host.devices[position]
        yield from device.withheld
        if device.kept_units:
            yield Reason("kept", host.name, device.provider.device)
        yield from booking_obstacles(host, device.provider)
        yield from offer_obstacles(host, device, offer_position, for_vm=for_vm)
    for device in host.devices:
        if device.provider.missing and any(
            offer.resource_class == need.resource_class and need.type in (None, offer.type)
            for offer in device.provider.offers
        ):
            yield Reason("missing", host.name, device.provider.device)


def _describe_obstacles(host: HostState, request: Request, need: Need) -> Iterator[str]:
    """Describe each kind of obstacle once, by its first example."""
    by_code: dict[str, list[Reason]] = {}
    for reason in dict.fromkeys(_obstacles(host, need, for_vm=request.attach == "vm")):
        by_code.setdefault(reason.code, []).append(reason)
    for first, *further in by_code.values():
        suffix = f" (and {count_with_noun(len(further), 'more device')})" if further else ""
        yield describe_reason(first, on=host.name) + suffix
    for position, offer_position in matching_origins(host, need):
        if offer_position is None:
            continue
        device = host.devices[position]
        offer = device.offers[offer_position]
        footprints = [footprint for holding in device.holdings if (footprint := holding.allocation.footprint)]
        if any(holding.given_up for holding in device.holdings):
            yield "some are being cleaned, or are in quarantine"
        elif any(device.occupied):
            yield "some are in use outside the ledger"
        elif any(footprint.mode != mode_of(offer) for footprint in footprints):
            yield "some devices are in another mode"
        elif not device.free[offer_position] and any(
            footprint.size != offer.size for footprint in footprints
        ):
            yield "units of other sizes are in the way"


def _describe_broken_rule(
    host: HostState, request: Request, rule: Rule, needs: list[Need], budget: Budget
) -> str:
    """Finish the sentence "The host has enough free units, but ..." for a rule that they cannot keep."""
    for need in needs if rule.strength != "if_known" else ():
        free = with_free_units(host, matching_origins(host, need), for_vm=request.attach == "vm")
        # A rule that names no needs passes over a pool that lacks its attribute, so that is not the cause.
        has_exempt_pool = not rule.needs and any(offer_position is None for _, offer_position in free)
        if not has_exempt_pool and all(attribute_at(host, origin, rule.attribute) is None for origin in free):
            host_option = f"hosts.rules (--host-{'distinct' if rule.distinct else 'same'})"
            hint = _hint_about_attribute(host, rule.attribute, host_option)
            if not hint and rule.attribute in _OFTEN_UNKNOWN:
                hint = " (strength if_known leaves such units out)"
            return f"its {need.resource_class} has no known {rule.attribute}{hint}"
    if rule.same:
        return f"on different {attribute_plural(rule.attribute)}"
    if rule.distinct:
        return f"on too few {attribute_plural(rule.attribute)}"
    return describe_broken_pairing(host, request, rule, budget)

"""Proves of a whole shape that none of its hosts can hold a request, however much is free on them."""

from contextlib import suppress

from msgspec.structs import replace

from slotwise.model.requests import Request
from slotwise.solver.budget import Budget, OutOfBudget
from slotwise.solver.host_solver import HostSolver
from slotwise.state.cost_model import NEUTRAL_COSTS
from slotwise.state.host import HostState
from slotwise.state.host_shape import attributes_beyond_shape
from slotwise.state.occupancy import NORMAL_CONDITION, device_occupancy

_STEPS_FOR_A_SHAPE = 5000
_AMPLE = 2**62  # No request asks a pool for this much.


def rules_out_shape(host: HostState, request: Request, budget: Budget) -> bool:
    """Return whether it is proved that one replica fits on no host that has this one's shape."""
    # A shape has neither the values of some attributes, nor how many cores there are of each size.
    if attributes_beyond_shape([request]) or len(host.shape.core_sizes) > 1:
        return False
    attempt = Budget(min(_STEPS_FOR_A_SHAPE, budget.steps_available))
    steps_before, fits = attempt.steps_left, True
    with suppress(OutOfBudget):
        fits = HostSolver([request], NEUTRAL_COSTS, attempt).fits(_idle(host), [1])
    budget.spend(steps_before - attempt.steps_available)
    return not fits


def _idle(host: HostState) -> HostState:
    """Return the host with every device idle and in service, and with more in its pools than any has."""
    pools = tuple(replace(pool, free=_AMPLE) for pool in host.pools)
    devices = tuple(
        replace(device, occupancy=device_occupancy(device.shape, NORMAL_CONDITION, ()), is_idle=True)
        for device in host.devices
    )
    free = (*(pool.free for pool in pools), *(units for device in devices for units in device.free))
    return replace(host.ignoring_iommu_groups(), pools=pools, devices=devices, free=free)

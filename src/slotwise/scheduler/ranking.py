"""Among hosts that fit, the one that leaves the most room. Ranking never turns a fit into a refusal."""

from collections import Counter
from collections.abc import Sequence
from itertools import islice

from slotwise.fleet import profile
from slotwise.fleet.index import HostIndex
from slotwise.model.records import mode_of
from slotwise.model.requests import Request
from slotwise.solver.bits import mask_of
from slotwise.solver.cells import covered
from slotwise.solver.picks import Pick
from slotwise.solver.sources import Worth
from slotwise.solver.state import HostState

SHORTLIST = 8
_SCARCE_MODELS = 8

Cost = tuple[float, int, float]


def walking_order(index: HostIndex, request: Request) -> list[int]:
    """Sets of hosts to leave for later, the weightiest first. This picks the shortlist."""
    kinds = list(dict.fromkeys((need.resource_class, need.type) for need in request.needs.values()))
    if request.policy == "spread":
        return [
            ~digit
            for key in ((*kinds[0], profile.ON_HOST), profile.ROOM)
            for digit in index.quantities.digits(key)
        ]
    later = [~index.facts.hosts(profile.FREE_ON_USED_DEVICE, kind) for kind in kinds[:1]]
    later += (index.facts.hosts(profile.FREE_MODEL, model) for model in islice(index.worth, _SCARCE_MODELS))
    later += index.quantities.digits(profile.ROOM)
    later += index.quantities.digits((*kinds[0], profile.ON_HOST))
    return later


def cost(host: HostState, picks: Sequence[Pick], worth: Worth) -> Cost:
    """Devices' room lost or stranded, then idle NUMA nodes broken into, then the room left on the host."""
    rooms = [device.room for device in host.devices]
    taken: dict[int, int] = {}
    drawn: Counter[int] = Counter()
    for _, (index, number), amount, slots in picks:
        if number is None:
            drawn[index] += amount
            continue
        offer = host.devices[index].offers[number]
        taken[index] = taken.get(index, 0) | covered(mask_of(slots), offer.size)
        rooms[index] = host.devices[index].room_after(mode_of(offer), taken[index])
    lost = sum((host.devices[i].room - rooms[i]) * worth.get(host.devices[i].model, 1) for i in taken)
    before = _stranded(host, [device.room for device in host.devices], Counter(), worth)
    stranded = max(_stranded(host, rooms, drawn, worth) - before, 0)

    touched = {host.devices[i].provider.numa for i in taken} | {host.pools[i].numa for i in drawn}
    in_use = {d.provider.numa for d in host.devices if not d.idle} | {p.numa for p in host.pools if p.used}
    return round(lost + stranded, 6), len(touched - in_use - {None}), round(sum(rooms), 6)


def _stranded(host: HostState, rooms: Sequence[float], drawn: Counter[int], worth: Worth) -> float:
    """The worth of free devices beyond the share of cores, memory and the like that is free beside them."""
    shares: dict[int | None, float] = {}
    for index, pool in enumerate(host.pools):
        if pool.total:
            shares[pool.numa] = min(shares.get(pool.numa, 1), (pool.free - drawn[index]) / pool.total)
    spare: dict[tuple[int | None, str], float] = {}
    for device, room in zip(host.devices, rooms, strict=True):
        numa = device.provider.numa
        beside = min(shares.get(None, 1), shares.get(numa, 1))
        spare[numa, device.model] = spare.get((numa, device.model), 0) + room - beside
    return sum(max(amount, 0) * worth.get(model, 1) for (_, model), amount in spare.items())

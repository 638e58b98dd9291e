"""The whole fleet in numbers. Most devices look like many others, so each look is counted only once."""

from collections import Counter
from typing import NamedTuple, cast

from slotwise.fleet.fleet import Fleet
from slotwise.fleet.views import class_counts, offer_counts, trouble_of, use_of
from slotwise.model.answers import Count
from slotwise.solver.devices import DeviceState
from slotwise.solver.state import HostState

_Tally = Counter[tuple[str, ...]]
_LOOKS_KEPT = 50_000
STATES = ("free", "held", "occupied", "stranded")


class Ware(NamedTuple):
    """What people pick devices by: a type; or, where there is none, the product."""

    resource_class: str
    type: str | None = None
    product: str | None = None


class Look:
    """Of a device, apart from its troubles."""

    def __init__(self, host: HostState, device: DeviceState, product: str | None) -> None:
        self.use, self.classes = use_of(host, device), list(class_counts(host, device))
        self.offers = [
            (Ware(own.resource_class, own.type, None if own.type else product), own)
            for own in offer_counts(host, device)
        ]
        if self.use == "kubernetes":  # not free, but not stranded either
            self.classes, self.offers = [], []
        self.share = 0.0 if device.idle else 1 - device.room
        self.is_nic = all(own.resource_class == "SRIOV_NET_VF" for own in device.offers)


class Summary(NamedTuple):
    """Of a host. `share` is how much of its devices is in use, NICs apart. `troubles` are by device."""

    looks: list[Look]
    pools: list[tuple[str, int, int, int]]
    share: float
    troubles: dict[str, str]


class Census(NamedTuple):
    """Units are `stranded` if nobody has them and nobody can get them."""

    classes: _Tally
    types: _Tally
    wares: dict[Ware, _Tally]
    hosts: _Tally
    devices: _Tally


_looks: dict[object, Look] = {}


def census(fleet: Fleet) -> Census:
    looks, pools = Counter[Look](), Counter[tuple[str, int, int, int]]()
    hosts = _Tally({(state,): 0 for state in ("alive", "silent", "none")})
    devices = _Tally(
        {(state,): 0 for state in ("missing", "unhealthy", "quarantined", "cleaning", "cordoned")}
    )
    for host in fleet.hosts.walk(fleet.hosts.everyone):
        own = summary(fleet, host)
        looks.update(own.looks)
        pools.update(own.pools)
        hosts[(host.record.agent or "none",)] += 1
        for state in own.troubles.values():
            devices[(state,)] += 1
    whole = Census(_Tally(), _Tally(), {}, hosts, devices)
    for (resource_class, total, free, held), times in pools.items():
        _add(whole.classes, (resource_class,), Count(resource_class, None, total, free, held, 0), times)
    for look, times in looks.items():
        for count in look.classes:
            _add(whole.classes, (count.resource_class,), count, times)
        for ware, count in look.offers:
            _add(whole.wares.setdefault(ware, _Tally()), (), count, times)
            if count.type is not None:
                _add(whole.types, (count.resource_class, count.type), count, times)
    return whole


def summary(fleet: Fleet, host: HostState) -> Summary:
    if "census" not in host.views:
        looks = [_look(host, device) for device in host.devices]
        doubtful = (own for own in host.devices if own.withheld or own.holdings or own.provider.missing)
        troubles = {
            own.provider.device or "": state for own in doubtful if (state := trouble_of(fleet, host, own))
        }
        counted = host.pools if host.record.allocator == "slotwise" else ()
        pools = [(own.resource_class, own.total, own.free, own.used) for own in counted]
        shares = [own.share for own in looks if not own.is_nic] or [own.share for own in looks]
        host.views["census"] = Summary(looks, pools, sum(shares) / (len(shares) or 1), troubles)
    return cast("Summary", host.views["census"])


def product_of(device: DeviceState) -> str | None:
    return device.attributes.get("product")


def _look(host: HostState, device: DeviceState) -> Look:
    held = [
        (own.given_up, a.resource_class, a.type, a.amount, a.footprint and a.footprint.mode)
        for own in device.holdings
        for a in [own.allocation]
    ]
    groups = host.busy_groups and (device.group in host.busy_groups, device.group in host.taken_groups)
    product, allocator = product_of(device), device.provider.allocator
    key = (device.model, product, allocator, device.open_starts, device.occupied, groups, *held)
    if (look := _looks.get(key)) is None:
        if len(_looks) >= _LOOKS_KEPT:
            _looks.clear()
        look = _looks[key] = Look(host, device, product)
    return look


def _add(tally: _Tally, key: tuple[str, ...], count: Count, times: int) -> None:
    known = (count.free, count.held, count.occupied)
    for state, units in zip(STATES, (*known, max(count.total - sum(known), 0)), strict=True):
        tally[(*key, state)] += units * times

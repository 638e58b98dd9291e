"""The whole fleet in numbers."""

from collections import Counter
from typing import NamedTuple, cast

from slotwise.fleet.index import HostIndex
from slotwise.fleet.views import host_view, offer_counts
from slotwise.model.answers import Count
from slotwise.solver.state import HostState

_Tally = Counter[tuple[str, ...]]


class Census(NamedTuple):
    """Units are `stranded` if nobody has them and nobody can get them."""

    classes: _Tally
    types: _Tally
    hosts: _Tally
    devices: _Tally


def census(index: HostIndex) -> Census:
    hosts = _Tally({(state,): 0 for state in ("alive", "silent", "none")})
    devices = _Tally({(state,): 0 for state in ("missing", "unhealthy", "cordoned")})
    whole = Census(_Tally(), _Tally(), hosts, devices)
    for host in index.walk(index.everyone):
        if "census" not in host.views:
            host.views["census"] = _of_a_host(host)
        for tally, part in zip(whole, cast("Census", host.views["census"]), strict=True):
            tally.update(part)
    return whole


def _of_a_host(host: HostState) -> Census:
    found = Census(_Tally(), _Tally(), _Tally([(host.record.agent or "none",)]), _Tally())
    for count in host_view(host).classes:
        found.classes.update(_by_state((count.resource_class,), count))
    for device in host.devices:
        for count in offer_counts(host, device):
            if count.type is not None:
                found.types.update(_by_state((count.resource_class, count.type), count))
        troubles = {
            "missing": device.provider.missing,
            "unhealthy": device.provider.fault,
            "cordoned": device.provider.cordon,
        }
        found.devices.update((state,) for state, holds in troubles.items() if holds)
    return found


def _by_state(key: tuple[str, ...], count: Count) -> dict[tuple[str, ...], int]:
    known = {"free": count.free, "held": count.held, "occupied": count.occupied}
    known["stranded"] = max(count.total - sum(known.values()), 0)
    return {(*key, state): units for state, units in known.items()}

"""Measures how a fleet's units and devices are used, weighed by how long each state lasts."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence

from slotwise.model.answers import UNIT_STATES
from slotwise.model.requests import Request
from slotwise.planning.simulation.fragmentation import RequestShape, commonest_shapes, hosts_without_room
from slotwise.planning.simulation.results import (
    SHARE_NAMES,
    DeviceShares,
    DeviceUsage,
    MeanUnits,
    UsageSample,
)
from slotwise.scheduler.need_totals import classes_of
from slotwise.state.host import HostState
from slotwise.state.index import index_keys
from slotwise.state.index.host_index import HostIndex
from slotwise.views.counts import device_counts, host_counts

_SAMPLES = 60
_DIGITS = 9  # Running sums of fractions drift beyond these.
_COLUMNS = ("total", *UNIT_STATES)

# Units are keyed by class and state. Sums of shares of devices are keyed by `_DEVICES` and the share's name.
_Amounts = dict[tuple[str, str], float]
_DEVICES = "devices"


class UsageMeter:
    """Follows a fleet for `seconds`. It recounts only the hosts that change, and keeps no history."""

    def __init__(self, index: HostIndex, requests: Collection[Request], seconds: int) -> None:
        self._index, self._seconds, self._current_second = index, seconds, 0
        self._classes = frozenset(name for request in requests for name in classes_of(request))
        self._shapes = commonest_shapes(requests)
        self._judged_by = sum(shape.replicas for shape in self._shapes) / sum(
            request.replicas for request in requests
        )
        self._is_exact = True
        self._stale_hosts = index.all_hosts  # These may have changed since they were counted.
        self._amounts_by_host: dict[str, tuple[HostState, _Amounts]] = {}
        self._current: _Amounts = defaultdict(float)
        self._integrals: _Amounts = defaultdict(float)
        self._peaks = dict.fromkeys(SHARE_NAMES, 0.0)
        self._samples = [dict.fromkeys(SHARE_NAMES, 0.0) for _ in range(_SAMPLES if seconds else 1)]

    def touch(self, hosts: Iterable[str]) -> None:
        """Note that claims have come to these hosts, or left them."""
        self._stale_hosts |= self._index.mask_of_names(hosts)

    def advance(self, second: int) -> None:
        """Record that the fleet stays as it is now until this second."""
        if second > self._current_second:
            self._record(self._current_second, second, self._seconds)
            self._current_second = second

    def finish(self) -> tuple[tuple[MeanUnits, ...], DeviceUsage | None, tuple[UsageSample, ...]]:
        """Return the mean units of each class, the use of devices, and the samples over time.

        If no time has passed, the means are those of the one moment that there is.
        """
        if self._seconds:
            self._recount()
        else:
            self._record(0, 1, 1)
        means = defaultdict(
            float, {key: integral / (self._seconds or 1) for key, integral in self._integrals.items()}
        )
        units = tuple(
            MeanUnits(name, **{column: round(means[name, column], _DIGITS) for column in _COLUMNS})
            for name in sorted(self._classes)
        )
        if not (devices := round(self._current[_DEVICES, "total"])):
            return units, None, ()

        def shares(sums: dict[str, float]) -> dict[str, float]:
            return {name: abs(round(sums[name] / devices, _DIGITS)) for name in SHARE_NAMES}

        mean, last = ({name: sums[_DEVICES, name] for name in SHARE_NAMES} for sums in (means, self._current))
        usage = DeviceUsage(
            devices,
            mean=DeviceShares(**shares(mean)),
            peak=DeviceShares(**shares(self._peaks)),
            last=DeviceShares(**shares(last)),
            judged_by=self._judged_by,
            exact=self._is_exact,
        )
        edges = [self._seconds * number / len(self._samples) for number in range(len(self._samples) + 1)]
        samples = (
            UsageSample(at=edges[number], until=edges[number + 1], **shares(sums))
            for number, sums in enumerate(self._samples)
        )
        return units, usage, tuple(samples)

    def _record(self, start: int, end: int, span: int) -> None:
        """Add the present state to the integrals and the samples, from second `start` to `end` of `span`."""
        self._recount()
        for key, amount in self._current.items():
            self._integrals[key] += amount * (end - start)
        # Times are multiplied by the number of samples, so that each sample is a whole `span` wide.
        start, end = start * len(self._samples), end * len(self._samples)
        for number in range(start // span, (end - 1) // span + 1):
            overlap = min(end, (number + 1) * span) - max(start, number * span)
            for name in SHARE_NAMES:
                self._samples[number][name] += self._current[_DEVICES, name] * overlap / span

    def _recount(self) -> None:
        """Bring the current amounts and their peaks up to date with the hosts that have changed."""
        # Keeping or booking units, or ceasing to, changes a host without any claim coming or going.
        kept = self._index.facts.hosts(index_keys.KEPT, True) | self._index.booked_hosts
        changed = [
            host
            for host in self._index.walk(self._stale_hosts | kept)
            if host.name not in self._amounts_by_host or self._amounts_by_host[host.name][0] is not host
        ]
        self._stale_hosts = kept
        unfitting_shapes: dict[str, list[RequestShape]] = {host.name: [] for host in changed}
        for shape in self._shapes if changed else ():
            names, is_exact = hosts_without_room(self._index, changed, shape)
            self._is_exact &= is_exact
            for name in names:
                unfitting_shapes[name].append(shape)
        for host in changed:
            _, before = self._amounts_by_host.get(host.name, (host, {}))
            after = self._count_host(host, unfitting_shapes[host.name])
            for key in before | after:
                self._current[key] += after.get(key, 0) - before.get(key, 0)
            self._amounts_by_host[host.name] = host, after
        self._peaks = {name: max(peak, self._current[_DEVICES, name]) for name, peak in self._peaks.items()}

    def _count_host(self, host: HostState, unfitting_shapes: Sequence[RequestShape]) -> _Amounts:
        """Count one host's units by state, and the shares of its devices."""
        amounts: _Amounts = defaultdict(float)
        for count in host_counts(host):
            for column in _COLUMNS if count.resource_class in self._classes else ():
                amounts[count.resource_class, column] = getattr(count, column)
        for device in host.devices:
            counts = device_counts(host, device)
            asked_counts = [
                count for count in counts.classes if count.resource_class in self._classes and count.total
            ]
            if not asked_counts:
                continue
            # Units need not cover a card evenly, so each share is capped at what those before it leave.
            unused = 1 - counts.in_use
            stranded = min(unused, max(count.stranded / count.total for count in asked_counts))
            free = min(unused - stranded, max(count.free / count.total for count in asked_counts))
            amounts[_DEVICES, "total"] += 1
            amounts[_DEVICES, "allocated"] += counts.in_use
            amounts[_DEVICES, "stranded"] += stranded
            classes = {count.resource_class for count in asked_counts}
            if free and (turned_away := _replicas_asking(unfitting_shapes, classes)):
                amounts[_DEVICES, "fragmented"] += (
                    free * turned_away / _replicas_asking(self._shapes, classes)
                )
        return amounts


def _replicas_asking(shapes: Iterable[RequestShape], classes: set[str]) -> int:
    return sum(shape.replicas for shape in shapes if shape.classes & classes)

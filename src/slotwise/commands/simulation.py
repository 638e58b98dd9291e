"""Replaying a trace of requests on a fleet, and measuring how well its devices are used."""

import heapq
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import datetime, timedelta

from msgspec.structs import replace

from slotwise.commands.sandbox import Sandbox
from slotwise.fleet.index import HostIndex
from slotwise.model.base import Value
from slotwise.model.claims import DEFAULT_PROJECT
from slotwise.model.errors import Refused
from slotwise.model.events import Event
from slotwise.model.records import Change
from slotwise.model.requests import Policy, Request, variants_of
from slotwise.model.sharing import Arrival
from slotwise.scheduler.filters import survivors
from slotwise.scheduler.trials import Trials
from slotwise.scheduler.wishes import Wish, preferences, without
from slotwise.solver.budget import Budget, OutOfBudget
from slotwise.solver.choosing import NO_PRICES

_SAMPLES = 60
_TYPICAL_REQUESTS = 8
_STEPS = 20_000_000


class Sample(Value, frozen=True):
    """Shares of the devices that the trace asks for, `at` seconds into it."""

    at: int
    allocated: float
    stranded: float


class Run(Value, frozen=True, omit_defaults=False):
    policy: str
    granted: int
    refused: int
    still_waiting: int
    longest_wait: int
    samples: tuple[Sample, ...]


def replay(sandbox: Sandbox, trace: Sequence[Arrival], policy: Policy, step: Callable[[], object]) -> Run:
    """It ends with the last arrival. A preempted claim is taken to leave at once."""
    fleet, start, mix = sandbox.fleet, sandbox.now, _typical(trace)
    stays: dict[str, int | None] = {}
    departures: list[tuple[datetime, str]] = []
    waits: list[int] = []
    samples = []

    def begin(uuid: str) -> None:
        waits.append(int((sandbox.now - fleet.consumers[uuid].created_at).total_seconds()))
        if (seconds := stays.pop(uuid)) is not None:
            heapq.heappush(departures, (sandbox.now + timedelta(seconds=seconds), uuid))

    def notice(events: list[Event]) -> None:
        for event in events:
            if event.kind == "claim.granted" and event.uuid in stays:
                begin(event.uuid)
            elif event.kind in ("claim.preempted", "claim.expired") and event.uuid:
                heapq.heappush(departures, (sandbox.now, event.uuid))

    for number, arrival in enumerate(trace):
        now = start + timedelta(seconds=arrival.at)
        notice(sandbox.pass_time(sandbox.now))
        while (moment := min([now, *(own for own, _ in departures[:1]), *fleet.endings.values()])) < now or (
            departures and departures[0][0] == now
        ):
            sandbox.now = moment = max(moment, sandbox.now)
            while departures and departures[0][0] <= moment:
                if (uuid := heapq.heappop(departures)[1]) in fleet.consumers:
                    sandbox.enact(Change(dropped_consumers=(uuid,)))
            notice(sandbox.pass_time(moment))
        sandbox.now = now
        with suppress(Refused):
            claim = sandbox.grant(
                DEFAULT_PROJECT, f"arrival-{number}", replace(arrival.request, policy=policy)
            )
            stays[claim.uuid] = arrival.duration
            if claim.shares:
                begin(claim.uuid)
        if (number + 1) * _SAMPLES // len(trace) > number * _SAMPLES // len(trace):
            samples.append(Sample(arrival.at, *_measured(fleet.hosts, mix)))
        step()
    refused = len(trace) - len(waits) - len(stays)
    return Run(policy, len(waits), refused, len(stays), max(waits, default=0), tuple(samples))


def _typical(trace: Sequence[Arrival]) -> list[tuple[tuple[Request, ...], float]]:
    """The commonest kinds of replica, each with its share among them."""
    kinds: dict[str, tuple[Request, ...]] = {}
    counts: Counter[str] = Counter()
    for request in (own.request for own in trace):
        variants = variants_of(without(request, [position for _, position in preferences([Wish(request)])]))
        kinds[key := repr(variants)] = variants
        counts[key] += request.replicas
    common = counts.most_common(_TYPICAL_REQUESTS)
    return [(kinds[key], count / sum(n for _, n in common)) for key, count in common]


def _measured(index: HostIndex, mix: list[tuple[tuple[Request, ...], float]]) -> tuple[float, float]:
    """What is free is stranded, for a request, on a host where that does not fit."""
    classes = {need.resource_class for variants, _ in mix for own in variants for need in own.needs.values()}
    rooms = {
        host.name: [own.room for own in host.devices if any(o.resource_class in classes for o in own.offers)]
        for host in index.walk(index.everyone)
    }
    devices, free = sum(map(len, rooms.values())), {name: sum(own) for name, own in rooms.items()}
    stranded = 0.0
    for variants, share in mix:
        useless = {name: room for name, room in free.items() if room}
        for variant in variants:
            trials = Trials([variant], NO_PRICES, Budget(_STEPS))
            with suppress(OutOfBudget):
                for host in index.walk(survivors(index, variant)):
                    if host.name in useless and trials.most(host, 1):
                        del useless[host.name]
        stranded += share * sum(useless.values())
    return (round(1 - sum(free.values()) / devices, 4), round(stranded / devices, 4)) if devices else (0, 0)

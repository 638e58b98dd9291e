"""Which schedules exist, by exhaustive search. Times are hours. It shares no code with the scheduler."""

import functools
import itertools
from collections import Counter
from math import inf
from typing import NamedTuple

from tests.support.oracle import Oracle, Unit, _essence, keeping, replicas, spread_holds, stands


class Booked(NamedTuple):
    request: dict
    start: float
    end: float


class Window(NamedTuple):
    host: str
    device: str | None
    start: float
    end: float


class TimeOracle(Oracle):
    def __init__(self):
        super().__init__()
        self.ends, self.windows = {}, []
        self.reservations = {}  # name: Booked

    def gone_by(self, hour):
        return [name for name in self.claims if self.ends.get(name, inf) <= hour]

    def open_hosts(self, start, end):
        """The hosts and devices that no window closes in a span."""
        closed = {(w.host, w.device) for w in self.windows if w.start < end and start < w.end}
        return {
            name: host | {"devices": [each for each in host["devices"] if (name, each["id"]) not in closed]}
            for name, host in self.hosts.items()
            if (name, None) not in closed
        }

    def has_schedule(self, newcomer):
        """Whether it and all the reservations could be placed, in any way, beside the claims.

        They are placed in the order of their starts, so each need only fit beside what is there at its own.
        """
        booked = sorted([*self.reservations.values(), newcomer], key=lambda each: each.start)

        @functools.cache
        def options(number, name):
            request, start, end = booked[number]
            host = self.open_hosts(start, end).get(name)
            found = (
                replicas(host, keeping(request, []), self.held_on(name, self.gone_by(start))) if host else ()
            )
            unnamed = (tuple(sorted((unit._replace(need="") for unit in each), key=repr)) for each in found)
            return list({_essence(replica): replica for replica in unnamed}.values())

        def placements(number, there):
            request = keeping(booked[number].request, [])
            gone = self.gone_by(booked[number].start)

            def extend(names, chosen, first):
                if not names:
                    yield chosen
                    return
                name = names[0]
                held = (
                    *self.held_on(name, gone),
                    *(u for at, units, _ in (*there, *chosen) if at == name for u in units),
                )
                for position, replica in list(enumerate(options(number, name)))[first:]:
                    if stands(self.hosts[name], held, replica, alone=False):
                        next_first = position if names[1:2] == (name,) else 0
                        yield from extend(
                            names[1:], (*chosen, (name, replica, booked[number].end)), next_first
                        )

            for names in itertools.combinations_with_replacement(self.hosts, request.get("replicas", 1)):
                if spread_holds(request, [self.hosts[name] for name in names]):
                    yield from extend(names, (), 0)

        @functools.cache
        def fits_from(number, there):
            if number == len(booked):
                return True
            next_start = booked[number + 1].start if number + 1 < len(booked) else inf
            return any(
                fits_from(
                    number + 1,
                    tuple(sorted((each for each in (*there, *chosen) if each[2] > next_start), key=repr)),
                )
                for chosen in placements(number, there)
            )

        return all(any(placements(number, ())) for number in range(len(booked))) and fits_from(0, ())

    def units_of(self, request, document):
        """The units of a reservation's document, having checked that they meet its request."""
        alone = Oracle()
        alone.hosts, alone.groups = self.hosts, self.groups
        alone.admit(keeping(request, []), document)
        return alone.claims[document["name"]]

    def beside(self, rooms, start, end):
        """An oracle for a claim from `start` to `end`, beside reservations in their `rooms`."""
        overlapping = {
            name: each for name, each in self.reservations.items() if each.start < end and start < each.end
        }
        view = Oracle()
        view.hosts, view.groups = self.open_hosts(start, end), self.groups
        for host in view.hosts:
            named, peaks = [], Counter()
            for hour in {start, *(max(each.start, start) for each in overlapping.values())}:
                running = (name for name, each in overlapping.items() if each.start <= hour < each.end)
                units = [
                    unit for name in running for at, share in rooms[name] if at == host for unit in share
                ]
                amounts = Counter()
                for unit in (*units, *self.held_on(host, self.gone_by(hour))):
                    if unit.device or unit.cpus:
                        named.append(unit)
                    else:
                        amounts[unit.numa, unit.resource_class] += unit.amount
                peaks |= amounts
            at_peak = (
                Unit("", resource_class, numa, amount) for (numa, resource_class), amount in peaks.items()
            )
            view.claims[f"on {host}"] = [(host, (*named, *at_peak))]
        return view

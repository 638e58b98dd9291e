"""A fleet with no database or server, driven by plain documents."""

import itertools
from datetime import UTC, datetime, timedelta

import msgspec

from slotwise.formats.fields import Field
from slotwise.formats.hosts import read_host
from slotwise.formats.requests import read_request
from slotwise.formats.reservations import read_new_reservation, read_new_windows
from slotwise.formats.times import format_utc
from slotwise.ledger import claims, extensions, maintenance, quotas_and_profiles, windows
from slotwise.ledger.fabrics import set_fabric
from slotwise.ledger.queue import waiting_reasons
from slotwise.ledger.replacements import replace_replicas
from slotwise.ledger.reservations import commands as reservations
from slotwise.ledger.reservations.placing import plan_new
from slotwise.ledger.scheduling import make_solve
from slotwise.model.claim_changes import Replacement, Resize
from slotwise.model.fabrics import Fabric
from slotwise.model.hosts import Cordon
from slotwise.model.quotas import Quota
from slotwise.planning import plans
from slotwise.planning.fixes.search import as_batch, find_fixes
from slotwise.planning.sandbox import Sandbox
from slotwise.scheduler import decisions
from slotwise.state.what_ifs import WhatIfs
from slotwise.views.documents import claim_view
from slotwise.views.reservations import reservation_view, window_view

NOW = datetime(2030, 1, 1, tzinfo=UTC)
GPU, VF = {"class": "PGPU"}, {"class": "SRIOV_NET_VF"}
MIG = [
    {"class": "VGPU", "type": "1g", "starts": [0, 1, 2, 3, 4, 5, 6]},
    {"class": "VGPU", "type": "2g", "size": 2, "starts": [0, 2, 4]},
    {"class": "VGPU", "type": "3g", "size": 4, "starts": [0, 4]},
    {"class": "VGPU", "type": "4g", "size": 4, "starts": [0]},
]


def hour(number):
    """The time so many hours after `NOW`."""
    return NOW + timedelta(hours=number)


def at_hour(number):
    return format_utc(hour(number))


def as_host(document):
    return read_host(Field(document, "host"))


def as_request(document):
    return read_request(Field(document, "request"))


def as_document(value):
    return msgspec.json.decode(msgspec.json.encode(value))


def host(name, *devices, cpus=None, **more):
    nodes = [{"id": node, "resources": {"VCPU": cpus} if cpus else {}} for node in (0, 1)]
    return {"name": name, "numa": nodes, "devices": list(devices), **more}


def device(name, *offers, numa=None, traits=(), **attributes):
    return {
        "id": name,
        "numa": numa,
        "traits": list(traits),
        "attributes": attributes,
        "offers": list(offers),
    }


def gpus(count, *offers, **more):
    """Half on each NUMA node, two to a switch."""
    return [
        device(f"gpu{i}", *(offers or [GPU]), numa=2 * i // count, pcie_switch=i // 2, serial=f"s{i}", **more)
        for i in range(count)
    ]


def with_cores(document, *sizes_by_node):
    """The host, with cores of these sizes on each of its nodes. Threads are numbered in turn, from 0."""
    numbers = itertools.count()
    nodes = [
        node | {"cores": [list(itertools.islice(numbers, size)) for size in sizes]}
        for node, sizes in zip(document["numa"], sizes_by_node, strict=False)
    ]
    return document | {"numa": nodes + document["numa"][len(nodes) :]}


def pcpu(count):
    return {"class": "PCPU", "count": count}


def threads(claim):
    """The dedicated threads of each replica."""
    return [[cpu for a in replica["assignments"] for cpu in a["cpus"]] for replica in claim["replicas"]]


def hgx(name, order=range(8)):
    """A board of eight GPUs with Fabric Manager's usual partitions. `order` has each GPU's place on it."""
    board = gpus(8)
    for gpu, place in zip(board, order, strict=True):
        gpu["attributes"]["fabric_partitions"] = f"0:8,{1 + place // 4}:4,{3 + place // 2}:2,{7 + place}:1"
    return host(name, *board)


def ask(*rules, **needs):
    return {"needs": needs, "rules": list(rules)}


def vgpu(of_type, count=1):
    return {"class": "VGPU", "type": of_type, "count": count}


def picked(claim):
    """(host, device) for each unit."""
    return [(r["host"], a["device"]) for r in claim["replicas"] for a in r["assignments"] if a["device"]]


class Memory(Sandbox):
    def __init__(self, *documents):
        super().__init__(now=NOW)
        self._names, self.events, self._what_ifs = itertools.count(), [], WhatIfs()
        for document in documents:
            self.report(document)

    def enact(self, change):
        self.events += (events := super().enact(change))
        return events

    def report(self, document):
        self.add(as_host(document))

    def claim(self, request, name=None, project="default"):
        name = name or f"claim-{next(self._names)}"
        self.grant(project, name, as_request(request))
        return self.show(name, project)

    def show(self, name, project="default"):
        return as_document(claim_view(self.fleet, self.fleet.claims[project, name]))

    def release(self, name):
        self.enact(claims.release(self.fleet, "default", name))

    def resize(self, name, replicas, remove=()):
        claim = self.fleet.claims["default", name]
        self.enact(claims.resize(self.fleet, claim, Resize(replicas, remove), self.now, make_solve()))
        return self.show(name)

    def set_levels(self, *levels):
        self.enact(set_fabric(self.fleet, Fabric(levels)))

    def replace(self, name, *replica_ids):
        claim = self.fleet.claims["default", name]
        self.enact(replace_replicas(self.fleet, claim, Replacement(replica_ids), make_solve()))
        return self.show(name)

    def cordon(self, name, reason="by a test", device=None):
        self.enact(maintenance.cordon(self.fleet, name, Cordon(device), reason))

    def uncordon(self, name, device=None):
        self.enact(maintenance.uncordon(self.fleet, name, device))

    def reserve(self, request, start, end, name=None, project="default", by_member=False):
        """`start` and `end` are hours after `NOW`."""
        name = name or f"reservation-{next(self._names)}"
        body = read_new_reservation(
            Field({"request": request, "from": at_hour(start), "until": at_hour(end)}, "body")
        )
        asked = reservations.AskedReservation(
            project, name, body, f"{name}-{next(self._names)}", self.now, by_member
        )
        admitted = reservations.admit(self.fleet, asked)
        self.enact(
            reservations.reserve(
                self.fleet, asked, admitted and plan_new(self.fleet.planning_snapshot(), admitted)
            )
        )
        return self.reservation(name, project)

    def reservation(self, name, project="default"):
        return as_document(
            reservation_view(self.fleet, self.fleet.project_reservations.by_name(project)[name], self.now)
        )

    def cancel(self, name, project="default"):
        self.enact(reservations.cancel(self.fleet, project, name))

    def close(self, name, start, end, device=None):
        """Adds a maintenance window between two hours after `NOW`."""
        body = {"hosts": [name], "from": at_hour(start), "until": at_hour(end), "device": device}
        added = windows.asked_windows(
            self.fleet, read_new_windows(Field(body, "body")), "by a test", self.now
        )
        self.enact(windows.add_windows(self.fleet, added))
        return as_document(window_view(self.fleet, added[0]))

    def extend(self, name, until):
        self.enact(extensions.set_end(self.fleet, self.fleet.claims["default", name], until, self.now))

    def limit(self, limits, project="default"):
        self.enact(quotas_and_profiles.set_quota(self.fleet, project, Quota(limits)))

    def capacity(self, request, at=None):
        answer = plans.solve_capacity(
            plans.capacity_problem(self.fleet, "default", as_request(request), (), self.now, at),
            self.fleet.hosts,
        )
        assert answer.exact
        return answer.fits

    def plan(self, requests, without=()):
        return self.answer(requests, without).fits

    def answer(self, requests, without=(), steps=decisions.THOROUGH_STEPS):
        released = [self.fleet.claims["default", name] for name in without]
        question = plans.plan_problem(
            self.fleet, "default", list(map(as_request, requests)), released, self.now
        )
        return plans.solve_plan(question, self.fleet.hosts, steps)

    def fixes(self, request):
        found = find_fixes(self.fleet, "default", as_batch(as_request(request)), self.now, None)
        return {fix.kind: fix for fix in found.fixes}

    def pass_time(self, now):
        events = super().pass_time(now)
        self.enact(
            waiting_reasons.store_reasons(
                self.fleet,
                waiting_reasons.find_reason_updates(self.fleet.planning_snapshot(), self._what_ifs, now),
            )
        )
        return events

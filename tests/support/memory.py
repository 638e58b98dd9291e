"""A fleet with no database or server, driven by plain documents."""

import itertools
from datetime import UTC, datetime

import msgspec

from slotwise.commands import claims, hosts
from slotwise.commands.consequences import enact
from slotwise.documents.fields import Field
from slotwise.documents.hosts import read_host
from slotwise.documents.requests import read_request
from slotwise.fleet.fleet import Fleet
from slotwise.fleet.views import claim_view
from slotwise.model.events import Stamp
from slotwise.scheduler import decisions

NOW = datetime(2030, 1, 1, tzinfo=UTC)
GPU, VF = {"class": "PGPU"}, {"class": "SRIOV_NET_VF"}
MIG = [
    {"class": "VGPU", "type": "1g", "starts": [0, 1, 2, 3, 4, 5, 6]},
    {"class": "VGPU", "type": "2g", "size": 2, "starts": [0, 2, 4]},
    {"class": "VGPU", "type": "3g", "size": 4, "starts": [0, 4]},
    {"class": "VGPU", "type": "4g", "size": 4, "starts": [0]},
]


def as_host(document):
    return read_host(Field(document, "host"))


def as_request(document):
    return read_request(Field(document, "request"))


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


def ask(*rules, **needs):
    return {"needs": needs, "rules": list(rules)}


def vgpu(of_type, count=1):
    return {"class": "VGPU", "type": of_type, "count": count}


def picked(claim):
    """(host, device) for each unit."""
    return [(r["host"], a["device"]) for r in claim["replicas"] for a in r["assignments"] if a["device"]]


class Memory:
    def __init__(self, *documents):
        self.fleet = Fleet()
        self._numbers, self._grants, self.events = itertools.count(), itertools.count(), []
        for document in documents:
            self.report(document)

    def enact(self, change):
        self.events += enact(self.fleet, change, Stamp(NOW, "tester", f"grant-{next(self._grants)}"))[1]

    def report(self, document):
        self.enact(hosts.report(self.fleet, as_host(document)))

    def claim(self, request, name=None):
        number = next(self._numbers)
        name = name or f"claim-{number}"
        new = claims.NewClaim("default", name, as_request(request), f"uuid-{number}", NOW)
        self.enact(claims.grant(self.fleet, new, decisions.THOROUGH))
        return self.show(name)

    def show(self, name):
        view = claim_view(self.fleet, self.fleet.claims["default", name])
        return msgspec.json.decode(msgspec.json.encode(view))

    def release(self, name):
        self.enact(claims.release(self.fleet, "default", name))

    def capacity(self, request):
        answer = decisions.capacity(self.fleet.hosts, as_request(request))
        assert answer.exact
        return answer.fits

    def plan(self, requests, without=()):
        released = self.fleet.holdings(self.fleet.claims["default", name] for name in without)
        return decisions.plan(self.fleet.hosts, list(map(as_request, requests)), released)

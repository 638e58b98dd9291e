"""Clients that claim, release, report and read at random, and record what they are told.

They speak plain HTTP, because the project's client would hide attempts by repeating them.
"""

import http.client
import itertools
import json
import random
import threading
import time
from contextlib import closing

from tests.faults.cluster import TOKEN
from tests.faults.history import Call, Held, Unit
from tests.support.agents import WIDGET
from tests.support.memory import GPU, MIG, ask, gpus, host, vgpu

HOSTS = [f"host-{n}" for n in range(6)]
SIZES = {offer["type"]: offer.get("size", 1) for offer in MIG}
_OFFERS = (GPU, {"class": "VGPU", "type": "shared", "count": 4}, *MIG)
_REQUESTS = (
    ask(g=GPU),
    ask(g=GPU | {"count": 2}),
    ask(g=GPU) | {"replicas": 3, "hosts": {"rules": [{"distinct": "host"}]}},
    ask(g=GPU, v=vgpu("2g")) | {"replicas": 2},
    ask(v=vgpu("1g")) | {"replicas": 4},
    ask(v=vgpu("3g")),
    ask(v=vgpu("shared")) | {"replicas": 3},
    WIDGET,
    WIDGET | {"replicas": 2, "hosts": {"rules": [{"distinct": "host"}]}},
)
_ANSWERS = {
    200: "ok",
    201: "created",
    204: "ok",
    404: "absent",
    409: "refused",
    412: "absent",
    503: "unknown",
}
_HELD_BY_A_CLIENT = 5
_TIMEOUT_SECONDS = 5


class Workload:
    """`calls` grows while it is entered. `written_at` is when the latest acknowledged write began."""

    def __init__(self, cluster, seed, clients=8):
        self.cluster, self.calls, self.answered, self.written_at = cluster, [], 0, 0.0
        self.names, self.stamps = ["none"], itertools.count()
        self._stop, self._lock = threading.Event(), threading.Lock()
        self._clients = [_Client(self, f"c{n}", random.Random(f"{seed} {n}")) for n in range(clients)]
        self._threads = [threading.Thread(target=own.run, args=[self._stop]) for own in self._clients]

    def __enter__(self):
        with closing(_Client(self, "first", random.Random(0))) as client:
            for name in HOSTS:
                while client.report(name) == "unknown":
                    pass
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, error, *_):
        self._stop.set()
        for thread in self._threads:
            thread.join()
        for server in range(0 if error else len(self.cluster.servers)):
            with closing(_Client(self, "last", random.Random(0))) as client:
                client.read_everything(server)

    def record(self, call):
        with self._lock:
            self.calls.append(call)
            self.answered += call.answer != "unknown"
            if is_write(call):
                self.written_at = max(self.written_at, call.start)

    def await_write(self, seconds=60):
        began = time.monotonic()
        self.until(lambda: self.written_at > began, seconds)

    def until(self, holds, seconds):
        deadline = time.monotonic() + seconds
        while not holds():
            assert all(thread.is_alive() for thread in self._threads), "a client has failed"
            assert time.monotonic() < deadline, f"there was no service for {seconds} s"
            time.sleep(0.02)


def is_write(call):
    return call.answer == "created" or (call.kind in ("release", "report") and call.answer == "ok")


class _Client:
    def __init__(self, workload, name, rng):
        self._workload, self._rng = workload, rng
        self._names = (f"{name}-{n}" for n in itertools.count())
        self._servers = [
            http.client.HTTPConnection("127.0.0.1", server.port, timeout=_TIMEOUT_SECONDS)
            for server in workload.cluster.servers
        ]
        self._only = None
        self._prefix, self._held, self._in_use = f"{name}-", {}, set()

    def close(self):
        for server in self._servers:
            server.close()

    def run(self, stop):
        self._stop = stop
        weights = {self.claim: 6, self.release: 3, self.get: 4, self.use: 2, self.list: 1}
        weights |= {self.report: 1, self.look: 2}
        with closing(self):
            while not stop.is_set():
                self._rng.choices(list(weights), list(weights.values()))[0]()

    def read_everything(self, server):
        self._only = self._servers[server]
        while self.list() == "unknown" or any(self.look(name) == "unknown" for name in HOSTS):
            pass

    def claim(self):
        """Sent again until it is answered, as the manual says to."""
        if len(self._held) >= _HELD_BY_A_CLIENT:
            return self.release()
        name, request = next(self._names), self._rng.choice(_REQUESTS)
        self._workload.names.append(name)
        wants = request.get("replicas", 1) * sum(need.get("count", 1) for need in request["needs"].values())
        while not self._stop.is_set():
            call, _ = self._call("claim", name, "PUT", f"/v1/claims/{name}", request, wants=wants)
            if call.answer != "unknown":
                self._held |= {claim.uuid: claim for claim in call.claims}
                break
        return None

    def release(self):
        if self._held:
            claim = self._held[self._rng.choice(list(self._held))]
            if claim.uuid in self._in_use:
                self._in_use.remove(claim.uuid)
                self._note("stop", claim)
            path, uuid = f"/v1/claims/{claim.name}", claim.uuid
            while not self._stop.is_set():
                if self._call("release", claim.name, "DELETE", path, uuid=uuid)[0].answer != "unknown":
                    break
            del self._held[uuid]

    def get(self):
        """Of anyone's latest claims, where a stale answer is likeliest."""
        name = self._rng.choice(self._workload.names[-40:])
        self._call("get", name, "GET", f"/v1/claims/{name}")

    def use(self):
        agents = self._workload.cluster.agents
        for claim in [own for own in self._held.values() if own.units[0].host in agents]:
            if claim.uuid not in self._in_use:
                _, found = self._call("get", claim.name, "GET", f"/v1/claims/{claim.name}")
                if (found.get("uuid"), found.get("state")) == (claim.uuid, "ready"):
                    self._in_use.add(claim.uuid)
                    self._note("start", claim)

    def list(self):
        """It also takes back what a request that it had given up on was granted after all."""
        call, _ = self._call("list", "", "GET", "/v1/claims?limit=1000")
        self._held |= {claim.uuid: claim for claim in call.claims if claim.name.startswith(self._prefix)}
        return call.answer

    def report(self, name=None):
        """At times without its last device, which may be held."""
        name, stamp = name or self._rng.choice(HOSTS), str(next(self._workload.stamps))
        devices = gpus(4, *_OFFERS)[: self._rng.choice((3, 4, 4))]
        document = host(name, *devices, attributes={"stamp": stamp})
        return self._call("report", name, "PUT", f"/v1/hosts/{name}", document, stamp=stamp)[0].answer

    def look(self, name=None):
        name = name or self._rng.choice(HOSTS)
        return self._call("look", name, "GET", f"/v1/hosts/{name}")[0].answer

    def _note(self, what, claim):
        for unit in claim.units:
            self._workload.cluster.agents[unit.host].note(what, unit.device)

    def _call(self, kind, name, method, path, body=None, **asked):
        headers = {"Authorization": f"Bearer {TOKEN}", "If-Match": asked.get("uuid", "*")}
        server, start = self._only or self._rng.choice(self._servers), time.monotonic()
        try:
            server.request(method, path, body and json.dumps(body).encode(), headers)
            response = server.getresponse()
            status, found = response.status, json.loads(response.read() or "{}")
        except (OSError, http.client.HTTPException):
            server.close()
            status, found = 503, {}
        assert status in _ANSWERS, f"{method} {path} gave {status}: {found}"
        assert status != 409 or (kind, found["code"]) == ("claim", "no_fit"), found
        if status < 300 and kind in ("claim", "get", "list"):
            asked["claims"] = tuple(map(_held, found.get("items", [found])))
        elif status < 300 and kind == "look":
            asked["stamp"] = found["attributes"]["stamp"]
        self._workload.record(call := Call(kind, name, start, time.monotonic(), _ANSWERS[status], **asked))
        if call.answer == "unknown":
            time.sleep(0.05)
        return call, found


def _held(claim):
    units = (
        Unit(replica["host"], own["device"], own["type"], own["slot"])
        for replica in claim["replicas"]
        for own in replica["assignments"]
    )
    return Held(claim["name"], claim["uuid"], in_order(units))


def in_order(units):
    return tuple(sorted(units, key=repr))

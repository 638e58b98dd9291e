"""A real server on SQLite, asked over HTTP: its restart, claims, a gang among them, and a fleet's agents.

Cases may be named, as in `python -m benchmarks.serving restart claims`.
"""

import argparse
import asyncio
import json
import os
import random
import re
import statistics
import time
from collections import Counter
from contextlib import asynccontextmanager, contextmanager
from itertools import count, islice, takewhile
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.parse import urlsplit

import uvloop
from msgspec.structs import replace

from benchmarks import fleets
from slotwise.model.records.registry import by_uuid, written
from slotwise.store.opening import connect
from slotwise.store.rows import RowWriter
from tests.support.memory import GPU, ask, device
from tests.support.processes import INSTALLED, User

CLIENTS, CLAIMS, GANG, ROUNDS = 32, 4000, 512, 3
FULL, EMPTY = 0.73, 0.15  # at 12,500 hosts: over 100,000 claims, and room for the gang after all the rest


class Server:
    def __init__(self, user, process):
        self.url, self.token, self._proc = urlsplit(user.url), user.token, Path("/proc", str(process.pid))

    def cpu_seconds(self):
        fields = (self._proc / "stat").read_text().rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

    def wait_until_idle(self):
        """After a start, it builds hosts and saves a snapshot in the background."""
        before = -1
        while (used := self.cpu_seconds()) > before + 0.2:
            before = used
            time.sleep(3)

    def peak_mib(self):
        return int(re.search(r"VmHWM:\s*(\d+)", (self._proc / "status").read_text())[1]) >> 10

    @asynccontextmanager
    async def link(self, token=None):
        """Bare HTTP/1.1, because a client library would take more of the two cores than the server."""
        reader, writer = await asyncio.open_connection(self.url.hostname, self.url.port)

        async def send(method, path, document=None):
            body = b"" if document is None else json.dumps(document).encode()
            head = f"{method} {path} HTTP/1.1\r\nHost: {self.url.netloc}\r\nContent-Length: {len(body)}\r\n"
            writer.write(f"{head}Authorization: Bearer {token or self.token}\r\n\r\n".encode() + body)
            reply = await reader.readuntil(b"\r\n\r\n")
            length = re.search(rb"content-length: (\d+)", reply)
            return int(reply[9:12]), await reader.readexactly(int(length[1]) if length else 0)

        try:
            yield send
        finally:
            writer.close()

    async def run(self, calls, clients=CLIENTS):
        """Each is a method, a path and perhaps a document."""
        calls, done = iter(calls), Run(self)

        async def client():
            async with self.link() as send:
                for call in calls:
                    began = time.perf_counter()
                    status, body = await send(*call)
                    done.answers.append((status, body))
                    done.waits.append(time.perf_counter() - began)

        await asyncio.gather(*(client() for _ in range(clients)))
        return done.ended()

    async def revision(self):
        ((_, text),) = (await self.run([("GET", "/metrics")], 1)).answers
        return int(float(re.search(rb"(?m)^slotwise_revision (\S+)", text)[1]))


class Run:
    def __init__(self, server):
        self._server, self.answers, self.waits = server, [], []
        self.seconds, self.cpu_seconds = -time.perf_counter(), -server.cpu_seconds()

    def ended(self):
        self.seconds += time.perf_counter()
        self.cpu_seconds += self._server.cpu_seconds()
        return self

    @property
    def statuses(self):
        return dict(Counter(status for status, _ in self.answers))

    def __str__(self):
        calls, waits = len(self.waits), sorted(self.waits)
        return (
            f"{calls / self.seconds:,.0f}/s, p50 {waits[calls // 2] * 1000:.0f} ms, "
            f"p99 {waits[calls * 99 // 100] * 1000:.0f} ms, "
            f"{self.cpu_seconds / calls * 1000:.2f} ms of the server's CPU each, statuses {self.statuses}"
        )


@contextmanager
def serving(home, db, command=INSTALLED):
    user = User(home, command)
    words = ("serve", "--listen", "127.0.0.1:0", "--db", db, "--silent-after", "1h")
    with user.running(*words, until="serving", seconds=300) as process:
        yield Server(user, process)


def fill(db, hosts):
    """As if every agent had been heard. Returns the names of the claims."""
    records = fleets.records(hosts, FULL, empty=EMPTY)
    heard = (
        provider if provider.parent else provider.with_management(agent="alive")
        for provider in written(records.providers)
    )
    with connect(str(db)) as connection, connection.begin():
        RowWriter(connection).write([replace(records, providers=by_uuid(heard), generations={})])
    return [claim.name for claim in written(records.consumers)]


def new_claims(prefix):
    rng = random.Random(prefix)
    for number in count():
        if fleets.NUMA in (request := fleets.request(rng))["rules"]:
            yield "PUT", f"/v1/claims/{prefix}-{number}", request


async def claims(server, hosts, old):
    many = min(CLAIMS, hosts // 3)
    print(f"claims from {CLIENTS} clients: {await server.run(list(islice(new_claims('new'), many)))}")
    releases = [("DELETE", f"/v1/claims/{name}") for name in random.Random(1).sample(old, many)]
    both = [call for pair in zip(releases, new_claims("next"), strict=False) for call in pair]
    print(f"claims and releases in turn: {await server.run(both)}")


async def gang_among_claims(server, hosts, small_claims):
    """Returns the seconds that a gang took, and those of each small claim that 4 clients made meanwhile."""
    request = fleets.gang(min(GANG, hosts // 20))
    large = asyncio.create_task(server.run([("PUT", "/v1/claims/gang", request)], 1))
    beside = await server.run(takewhile(lambda _: not large.done(), small_claims), 4)
    assert (await large).statuses == {201: 1} and beside.statuses.keys() == {201}
    await server.run([("DELETE", "/v1/claims/gang")], 1)
    return (await large).seconds, beside.waits


async def gang(server, hosts, _):
    small_claims = new_claims("small")
    rounds = [await gang_among_claims(server, hosts, small_claims) for _ in range(ROUNDS)]
    waits = [wait for _, waits_in_round in rounds for wait in waits_in_round]
    print(
        f"a gang: median {statistics.median(seconds for seconds, _ in rounds) * 1000:.0f} ms; meanwhile 4 "
        f"clients got {len(waits) / ROUNDS:.0f} small claims, the slowest in {max(waits) * 1000:.0f} ms"
    )


async def agents(server, hosts, _):
    documents, before = fleets.hosts(hosts), await server.revision()
    beats = await server.run(("PUT", f"/v1/hosts/{document['name']}/progress", {}) for document in documents)
    print(f"a heartbeat from every host: {beats}")
    reports = [("PUT", f"/v1/hosts/{document['name']}", document) for document in documents]
    print(f"an unchanged report from every host, the first since the start: {await server.run(reports)}")
    print(f"the same again: {await server.run(reports)}")
    print(f"entries that these added to the log: {await server.revision() - before}")


async def like_kubernetes(server):
    """500 hosts of 8 GPUs and 4 NICs, and 1,000 claims of 2 GPUs and a NIC on one NUMA node."""
    nic = {"class": "CUSTOM_NIC"}
    devices = [device(f"gpu{i}", GPU, numa=i // 4) for i in range(8)]
    devices += [device(f"nic{i}", nic, numa=i // 2) for i in range(4)]
    host = {"numa": [{"id": 0}, {"id": 1}], "devices": devices}
    await server.run(("PUT", f"/v1/hosts/n{n}", host | {"name": f"n{n}"}) for n in range(500))
    request = ask(fleets.NUMA, gpu=GPU | {"count": 2}, nic=nic)
    done = await server.run(("PUT", f"/v1/claims/fill{n}", request) for n in range(1000))
    replicas = [json.loads(body)["replicas"][0] for _, body in done.answers]
    given = [(replica["host"], unit["device"]) for replica in replicas for unit in replica["assignments"]]
    split = sum(len({unit["numa"] for unit in replica["assignments"]}) > 1 for replica in replicas)
    print(f"1,000 claims on 500 hosts: {done}")
    print(f"  devices given twice {len(given) - len(set(given))}, claims across NUMA nodes {split}")


AT_SCALE = {"restart": None, "claims": claims, "gang": gang, "agents": agents}


@contextmanager
def started(home, db, when):
    began = time.perf_counter()
    with serving(home, db) as server:
        assert uvloop.run(server.run([next(new_claims(when.replace(" ", "-")))], 1)).statuses == {201: 1}
        print(
            f"a start {when}: a claim granted after {time.perf_counter() - began:.1f} s "
            f"({server.cpu_seconds():.1f} s of CPU), in {server.peak_mib()} MiB"
        )
        server.wait_until_idle()
        print(f"  idle after {server.cpu_seconds():.1f} s of CPU, in {server.peak_mib()} MiB")
        yield server


def at_scale(home, hosts, cases):
    old = fill(db := home / "large.db", hosts)
    print(f"{hosts:,} hosts and {len(old):,} claims")
    with started(home, db, "without a snapshot"):
        pass
    with started(home, db, "from a snapshot") as server:
        for case in filter(None, cases):
            uvloop.run(case(server, hosts, old))
        print(f"most memory: {server.peak_mib()} MiB")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "cases", nargs="*", metavar="CASE", help=", ".join(every := [*AT_SCALE, "kubernetes"])
    )
    parser.add_argument("--hosts", type=int, default=fleets.SIZES[-1])
    options = parser.parse_args()
    if unknown := set(chosen := options.cases or every).difference(every):
        parser.error(f"there is no case {min(unknown)}. Choose from: {', '.join(every)}")
    with TemporaryDirectory() as folder:
        if cases := [case for name, case in AT_SCALE.items() if name in chosen]:
            at_scale(Path(folder), options.hosts, cases)
        if "kubernetes" in chosen:
            with serving(Path(folder), Path(folder, "small.db")) as server:
                uvloop.run(like_kubernetes(server))


if __name__ == "__main__":
    main()

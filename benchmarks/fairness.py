"""One project's small claims, while a member of another sends the hardest requests that the limits allow.

Loads may be named, as in `python -m benchmarks.fairness plans pages`.
"""

import argparse
import asyncio
import secrets
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from itertools import cycle
from pathlib import Path
from tempfile import TemporaryDirectory

import uvloop

from benchmarks import fleets
from benchmarks.serving import serving
from slotwise.model import limits
from slotwise.model.access import digest_of
from slotwise.server.write_path import WAITING_SEARCHES
from tests.support.memory import GPU, MIG, ask, gpus, host, vgpu

AIM = 5
ROUNDS = 3
PAUSE_SECONDS = 0.01  # between small claims
LONG_SEARCH_SECONDS = 0.1
CONNECTIONS = WAITING_SEARCHES

SMALL = ask(fleets.NUMA, gpu=GPU | {"where": {"model": "H100"}}, cpu={"class": "VCPU", "count": 4})
LARGE = ask(memory={"class": "MEMORY_MB"}) | {"replicas": limits.REPLICAS}
WHOLE_SLICE = {"class": "VGPU", "type": "7g", "size": 8, "starts": [0]}
# These fill the 64 cards of the tight hosts to the last cell.
POOLS = {
    name: ask(slice=vgpu(name) | {"where": {"model": "tight"}}) | {"replicas": replicas}
    for name, replicas in {"1g": 80, "2g": 40, "3g": 56, "4g": 16, "7g": 8}.items()
}
WORDY = ask(
    **{
        f"need{need}": GPU | {"where": {"model": [f"{choice:0200}" for choice in range(limits.LIST_LENGTH)]}}
        for need in range(limits.NEEDS)
    }
)

# What each of the member's connections sends, again and again.
LOADS = {
    "plans": [("POST", "/v1/plan", {"requests": list(POOLS.values())})],
    "batches": [("POST", "/v1/batch", {"claims": POOLS}), ("POST", "/v1/batch", {"release": list(POOLS)})],
    "bodies": [("POST", "/v1/capacity", WORDY)],
    "pages": [("GET", "/v1/claims")],
    "answers": [("POST", "/v1/plan", {"requests": [LARGE] * 25})],
    "smalls": [("PUT", "/v1/claims/busy", SMALL), ("DELETE", "/v1/claims/busy")],
    "grants": [("PUT", "/v1/claims/large", LARGE), ("DELETE", "/v1/claims/large")],
}


async def prepare(server):
    """Returns the tokens of the two projects."""
    tokens = {project: secrets.token_urlsafe(32) for project in ("small", "hard")}
    tight = [host(f"tight-{number}", *gpus(8, *MIG, WHOLE_SLICE, model="tight")) for number in range(8)]
    calls = [("PUT", f"/v1/hosts/{document['name']}", document) for document in (*fleets.hosts(100), *tight)]
    calls += [
        ("PUT", f"/v1/tokens/{project}", {"role": "member", "project": project, "digest": digest_of(token)})
        for project, token in tokens.items()
    ]
    calls.append(("PUT", "/v1/claims/listed?project=hard", LARGE))
    assert (await server.run(calls, 1)).statuses.keys() <= {200, 201}
    plan = await server.run(LOADS["plans"], 1)
    assert plan.cpu_seconds > LONG_SEARCH_SECONDS, "the pools no longer take a long search: make them harder"
    return tokens


async def small_claims(server, token, seconds):
    """How long each took."""
    waits, end = [], time.perf_counter() + seconds
    async with server.link(token) as send:
        while (began := time.perf_counter()) < end:
            status, body = await send("PUT", "/v1/claims/small", SMALL)
            waits.append(time.perf_counter() - began)
            assert status == 201, body
            await send("DELETE", "/v1/claims/small")
            await asyncio.sleep(PAUSE_SECONDS)
    return waits


async def flood(server, token, calls, seconds):
    """It hangs up when the time is over. Returns how many answers had each status."""
    statuses = Counter()

    async def connection():
        async with server.link(token) as send:
            for call in cycle(calls):
                statuses[(await send(*call))[0]] += 1

    with suppress(TimeoutError):
        async with asyncio.timeout(seconds), asyncio.TaskGroup() as connections:
            for _ in range(CONNECTIONS):
                connections.create_task(connection())
    return statuses


def run_flood(*arguments):
    return uvloop.run(flood(*arguments))


def compare(server, tokens, calls, seconds):
    """Quiet and loaded spells alternate, so that both meet the same machine."""
    usual, loaded, statuses = [], [], Counter()
    with ProcessPoolExecutor(1) as member:  # so that reading its replies delays no measurement
        for _ in range(ROUNDS):
            usual += uvloop.run(small_claims(server, tokens["small"], seconds))
            flooding = member.submit(run_flood, server, tokens["hard"], calls, seconds)
            loaded += uvloop.run(small_claims(server, tokens["small"], seconds))
            statuses += flooding.result()
            wait_until_idle(server)
    return usual, loaded, statuses


def wait_until_idle(server):
    before = None
    while before != (before := server.cpu_seconds()):
        time.sleep(0.2)


def p99(waits):
    return sorted(waits)[len(waits) * 99 // 100]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("loads", nargs="*", metavar="LOAD", help=", ".join(LOADS))
    parser.add_argument("--seconds", type=float, default=5, help="of each spell")
    options = parser.parse_args()
    if unknown := set(options.loads).difference(LOADS):
        parser.error(f"there is no load {min(unknown)}. Choose from: {', '.join(LOADS)}")
    with TemporaryDirectory() as folder, serving(Path(folder), Path(folder, "ledger.db")) as server:
        tokens = uvloop.run(prepare(server))
        for name in options.loads or LOADS:
            usual, loaded, statuses = compare(server, tokens, LOADS[name], options.seconds)
            ratio = p99(loaded) / p99(usual)
            print(
                f"{name}: p99 of {len(loaded):,} claims {p99(loaded) * 1000:.0f} ms, "
                f"{ratio:.1f} times the usual {p99(usual) * 1000:.1f} ms. "
                f"The aim of {AIM} is {'met' if ratio <= AIM else 'missed'}. "
                f"The worst took {max(loaded) * 1000:.0f} ms. The member's answers: {dict(statuses)}",
                flush=True,
            )


if __name__ == "__main__":
    main()

"""What reservations add to a decision, what one costs to make, and what backfill gains on a trace."""

import argparse
import gc
import random
import statistics
import time
from contextlib import suppress

from benchmarks import fleets
from benchmarks.decisions import HOPELESS, grant
from slotwise import Refused
from slotwise.model.records.registry import Change, deleting
from slotwise.model.traces import Arrival
from slotwise.planning.sandbox import Sandbox
from slotwise.planning.simulation.replay import replay
from tests.support.memory import GPU, Memory, as_request, ask, at_hour, gpus, host

RESERVATIONS, DECISIONS, HOURS_AHEAD = 1000, 1000, 14 * 24
TRACE_HOSTS, TRACE_ROWS, TRACE_LOAD, TRACE_SEEDS = 16, 600, 0.85, 3
GPUS_OF_A_JOB = {1: 30, 2: 20, 4: 15, 8: 15, 16: 10, 32: 7, 64: 3}  # With their weights.


def milliseconds_of(function, *arguments):
    """The CPU time of a call, and its result, which is None if it refuses."""
    result, began = None, time.process_time()
    with suppress(Refused):
        result = function(*arguments)
    return 1000 * (time.process_time() - began), result


def reserve_many(memory, rng, count):
    """One in five is for one to four whole hosts. Returns the time that each took."""
    times = []
    while len(memory.fleet.reservations) < count:
        start, request = rng.randint(1, HOURS_AHEAD), fleets.request(rng)
        if rng.random() < 0.2:
            request = fleets.gang(rng.randint(1, 4))
        times.append(milliseconds_of(memory.reserve, request, start, start + rng.randint(1, 48))[0])
    return times


def compare(plain, reserved, make_request, rng):
    """Decide and apply the same requests on both fleets in turns. Returns the times of each."""
    times, granted = ([], []), ([], [])

    def decide(fleet, name, request):
        fleet.apply(grant(fleet, name, request))
        return name

    for number in range(DECISIONS):
        request = as_request(make_request(rng))
        for side in (0, 1) if number % 2 else (1, 0):
            took, name = milliseconds_of(decide, (plain, reserved)[side], f"new-{number}", request)
            times[side].append(took)
            granted[side].append(name)
    for fleet, names in zip((plain, reserved), granted, strict=True):
        fleet.apply(Change(consumers=deleting(filter(None, names))))
    return times


def time_decisions(size):
    rng, memory = random.Random(size), Memory()
    plain = fleets.fleet(size, 0.6, empty=0.1)
    memory.fleet = plain.copy()
    gc.collect()
    gc.freeze()
    count = max(RESERVATIONS * size // fleets.SIZES[-1], 1)
    making = reserve_many(memory, rng, count)
    print(
        f"Making {count:,} reservations: p50 {statistics.median(making):.1f} ms, worst {max(making):.0f} ms\n"
    )

    def ending(make_request, hours):
        return lambda rng: make_request(rng) | {"until": at_hour(hours(rng))}

    def soon(rng):
        return 2

    def at_any_time(rng):
        return rng.randint(1, HOURS_AHEAD)

    def usual(rng):
        return (fleets.hopeless if rng.random() < HOPELESS else fleets.request)(rng)

    booked_hosts = sorted(memory.fleet.calendar.hosts_of(memory.fleet.reservations))

    def on_a_booked_host(rng):
        return ask(gpu=GPU) | {"hosts": {"where": {"host": rng.choice(booked_hosts)}}}

    cases = {
        "No end": usual,
        "An end in 2 hours": ending(usual, soon),
        "An end at any time": ending(usual, at_any_time),
        "Fits nowhere, with an end at any time": ending(fleets.hopeless, at_any_time),
        "Needs reserved room, with an end in 2 hours": ending(on_a_booked_host, soon),
        "Needs reserved room, with an end at any time": ending(on_a_booked_host, at_any_time),
    }
    print("| Request | Without, ms | With, ms | Ratio of medians | Ratio of means |\n|---|--:|--:|--:|--:|")
    for name, make_request in cases.items():
        without, with_them = compare(plain, memory.fleet, make_request, rng)
        before, after = statistics.median(without), statistics.median(with_them)
        ratios = f"{after / before:.2f} | {sum(with_them) / sum(without):.2f}"
        print(f"| {name} | {before:.2f} | {after:.2f} | {ratios} |", flush=True)
    gc.unfreeze()


def seeded_trace(rng):
    """Jobs of 1 to 64 GPUs and of 10 minutes to 12 hours. All of them queue."""
    sizes = rng.choices(list(GPUS_OF_A_JOB), GPUS_OF_A_JOB.values(), k=TRACE_ROWS)
    durations = [round(600 * 72 ** rng.random()) for _ in sizes]
    gpu_seconds = sum(size * duration for size, duration in zip(sizes, durations, strict=True))
    mean_gap, at, trace = gpu_seconds / (8 * TRACE_HOSTS * TRACE_LOAD) / TRACE_ROWS, 0, {}
    for row, (size, duration) in enumerate(zip(sizes, durations, strict=True)):
        at += round(rng.expovariate(1 / mean_gap))
        request = ask(gpu=GPU | {"count": min(size, 8)}) | {"replicas": max(size // 8, 1), "queue": True}
        trace[f"row {row}"] = Arrival(at, duration, as_request(request))
    return trace


def simulate_backfill():
    print("\n| Seed | Backfill | Allocated | Mean wait, h | Median | p95 | Longest | Told a start | Late |")
    print("|--:|---|--:|--:|--:|--:|--:|--:|--:|")
    for seed in range(TRACE_SEEDS):
        trace = seeded_trace(random.Random(seed))
        for backfill in (False, True):
            memory = Memory(*(host(f"h{number}", *gpus(8)) for number in range(TRACE_HOSTS)))
            run = replay(Sandbox(memory.fleet), trace, "pack", lambda: None, backfill=backfill)
            waits = (run.mean_wait, run.median_wait, run.p95_wait, run.longest_wait)
            cells = [seed, "Yes" if backfill else "No", f"{run.devices.mean.allocated:.1%}"]
            cells += [*(f"{wait / 3600:.1f}" for wait in waits), run.told_a_start, run.started_late]
            print(f"| {' | '.join(map(str, cells))} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--hosts", type=int, default=fleets.SIZES[-1])
    parser.add_argument("--only", choices=["decisions", "backfill"])
    options = parser.parse_args()
    if options.only != "backfill":
        time_decisions(options.hosts)
    if options.only != "decisions":
        simulate_backfill()


if __name__ == "__main__":
    main()

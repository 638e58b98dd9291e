"""How long a month's usage of a million claims takes: `python -m benchmarks.usage [POSTGRESQL_URL]`.

The claims that have ended are written straight into the table, and those still held are put into memory.
A PostgreSQL database must be empty.
"""

import asyncio
import random
import sys
import tempfile
import time
from contextlib import closing
from datetime import timedelta
from itertools import islice
from pathlib import Path
from uuid import UUID

from msgspec.structs import replace

from slotwise.model.usage import UsagePeriod, UsageQuery, to_milliseconds
from slotwise.server.usage_reader import UsageReader
from slotwise.server.write_path import Ledger
from slotwise.store.opening import open_reader, open_store
from tests.support.memory import GPU, NOW, Memory, ask, gpus, host

ENDED, OPEN, PROJECTS, AIM_SECONDS = 950_000, 50_000, 200, 5
START, END = NOW, NOW + timedelta(days=30)
SHAPES = [
    (("MEMORY_MB", "", "", 65536 * count), ("PGPU", "", model, count), ("VCPU", "", "", 8 * count))
    for model in ("A100", "H100", "L40")
    for count in (1, 2, 4, 8)
]
QUERIES = {
    "by project": UsageQuery(START, END, ("project", "class")),
    "by project and model": UsageQuery(START, END, ("project", "class", "model")),
    "by one label": UsageQuery(START, END, ("label:team", "class")),
    "by project, each day": UsageQuery(START, END, ("project", "class"), every_seconds=86400),
    "by claim, of one project": UsageQuery(START, END, ("project", "claim", "class"), project="project-0"),
}


def ended_periods():
    """In the order in which they end. They last an hour on average, and each has a label of its own."""
    rng, start, end = random.Random(0), to_milliseconds(START), to_milliseconds(END)
    for number in range(ENDED):
        ended = start + (number + 1) * (end - start) // ENDED
        started = max(ended - 1 - int(rng.expovariate(1 / 3_600_000)), start)
        project, uuid = f"project-{rng.randrange(PROJECTS)}", str(UUID(int=rng.getrandbits(128)))
        labels = {"job": str(number), "team": f"team-{rng.randrange(20)}"}
        yield UsagePeriod(started, ended, project, f"job-{number}", uuid, labels, rng.choice(SHAPES))


def filled(store):
    """The ledger, and the GPU-milliseconds in it."""
    periods, gpu_ms = ended_periods(), 0
    while chunk := list(islice(periods, 50_000)):
        gpu_ms += sum((period.ended - period.started) * period.units[1][3] for period in chunk)
        with store.locked() as version:
            store.write(version, [], (), chunk)
    ledger, memory = Ledger(store), Memory(host("h", *gpus(2, product="H100"), cpus=8))
    memory.claim(ask(gpu=GPU, cpu={"class": "VCPU"}), name="held")
    (claim,) = memory.fleet.consumers.values()
    ledger.fleet.providers = memory.fleet.providers
    ledger.fleet.consumers = {
        uuid: replace(claim, uuid=uuid, project=f"project-{number % PROJECTS}")
        for number, uuid in enumerate(map(str, range(OPEN)))
    }
    return ledger, gpu_ms + OPEN * (to_milliseconds(END) - claim.usage_since)


def measure(location):
    """Whether every query met the aim."""
    with open_store(location) as store, open_reader(location) as connection:
        (ledger, gpu_ms), slowest = filled(store), 0
        with closing(UsageReader(ledger, connection)) as reader:
            for name, query in QUERIES.items():
                began, cpu_began = time.perf_counter(), time.process_time()
                rows = asyncio.run(reader.usage(query)).rows
                seconds, cpu_seconds = time.perf_counter() - began, time.process_time() - cpu_began
                counted = sum(round(row.unit_seconds * 1000) for row in rows if row.resource_class == "PGPU")
                assert query.project or counted == gpu_ms
                slowest = max(slowest, seconds)
                print(f"{name:26}{seconds:5.1f} s  ({cpu_seconds:.1f} s of its own CPU)  {len(rows):,} rows")
    cpu_began = time.process_time()
    with open_store(location):
        print(f"opening the database again takes {time.process_time() - cpu_began:.1f} s of its own CPU")
    if Path(location).is_file():
        print(f"its file has {Path(location).stat().st_size / 1e6:.0f} MB")
    return slowest < AIM_SECONDS


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        sys.exit(not measure(sys.argv[1] if sys.argv[1:] else f"{folder}/ledger.db"))

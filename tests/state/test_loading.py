"""A fleet that is loaded, with a snapshot of any age, equals one that has lived through the changes."""

import random
from contextlib import suppress

import pytest
from msgspec import msgpack

from slotwise import NotFound, Refused
from slotwise.model.records.registry import RECORD_KINDS, Change
from slotwise.state.fleet import Fleet
from slotwise.state.index.snapshots import IndexSnapshot
from tests.ledger.reservations.test_exactness import host_of_few_kinds, small_request
from tests.support.generators import host_with_cores, random_host, request_with_cores
from tests.support.ledgers import picture
from tests.support.memory import Memory, at_hour
from tests.support.seeds import slow_after


def take_a_step(rng, memory):
    name, start = f"h{rng.randrange(5)}", rng.randint(1, 5)
    claims = [claim.name for claim in memory.fleet.consumers.values()]
    reservations = [reservation.name for reservation in memory.fleet.reservations.values()]
    match rng.randrange(11) if name in memory.fleet.hosts else 0:
        case 0:
            document = rng.choice([host_of_few_kinds, host_of_few_kinds, host_with_cores, random_host])(
                rng, name
            )
            memory.report(document | {"managed": rng.random() < 0.3})
        case 1:
            memory.reserve(small_request(rng), start, start + 2)
        case 2 if reservations:
            memory.cancel(rng.choice(reservations))
        case 3 | 4 | 5:
            memory.claim(small_request(rng) | rng.choice([{}, {"until": at_hour(start)}, {"queue": True}]))
        case 6:
            memory.claim(request_with_cores(rng), project="lab")
        case 7 | 8 if claims:
            memory.release(rng.choice(claims))
        case 9:
            rng.choice([memory.cordon, memory.uncordon])(name)
        case 10:
            memory.close(name, start, start + 1)


@pytest.mark.parametrize("seed", slow_after(3, range(30)))
def test_bookings_cleanups_cores_and_cordons_survive_any_snapshot(seed):
    rng, memory, encoded = random.Random(seed), Memory(), []
    for _ in range(50):
        with suppress(Refused, NotFound):
            take_a_step(rng, memory)
        fleet = memory.fleet
        encoded.append(msgpack.encode(fleet.hosts.snapshot()))
        records = {kind.name: dict(getattr(fleet, kind.name)) for kind in RECORD_KINDS}
        snapshot = msgpack.decode(rng.choice(encoded[-6:]), type=IndexSnapshot)
        loaded = Fleet.load(Change(generations=fleet.generations, **records), snapshot)
        assert picture(loaded) == picture(fleet)
        for name in ("usage", "queue", "end_times", "ready_deadlines", "drawing_claims"):
            assert getattr(loaded, name) == getattr(fleet, name)

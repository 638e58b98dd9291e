"""The views of the index for a term are cached, and must equal those that are built afresh."""

import random
from contextlib import suppress

import pytest

from slotwise import Refused
from slotwise.model.bookings import FOREVER, LONG_AGO, Term
from slotwise.model.records.registry import Change
from slotwise.state.fleet import Fleet
from slotwise.state.index import host_entries
from slotwise.state.index.term_views import index_during
from tests.ledger.reservations.test_exactness import host_of_few_kinds, small_request
from tests.support.memory import Memory, at_hour, hour


def summary(index, hosts):
    """All that a search reads of some hosts, and of the index about them."""
    found = {}
    for host in hosts:
        mask = index.mask_of_host(host)
        assert all(
            index.quantities.total(key, mask) == amount
            for key, amount in host_entries.all_quantities(host).items()
        )
        assert all(index.facts.hosts(*fact) & mask for fact in host_entries.all_facts(host))
        assert bool(index.booked_hosts & mask) == bool(host.bookings)
        found[host.name] = (
            host.free,
            [device.open_starts for device in host.devices],
            host.iommu,
            host.bookings,
        )
    return found


def reloaded(fleet):
    fresh = Fleet()
    kinds = ("providers", "consumers", "reservations", "windows")
    fresh.apply(Change(**{kind: getattr(fleet, kind) for kind in kinds}))
    return fresh


@pytest.mark.parametrize("seed", range(6))
def test_a_cached_view_equals_one_from_the_records(seed):
    rng, memory = random.Random(seed), Memory()
    for step in range(60):
        name, start = f"h{rng.randrange(4)}", rng.randint(1, 5)
        names = [claim.name for claim in memory.fleet.consumers.values()]
        with suppress(Refused):
            match rng.randrange(9) if memory.fleet.hosts.get(name) else 0:
                case 0:
                    memory.report(host_of_few_kinds(rng, name))
                case 1 | 2:
                    memory.reserve(small_request(rng), start, start + rng.randint(1, 3))
                case 3 | 4 | 5:
                    memory.claim(small_request(rng) | {"until": at_hour(start), "preemptible": step % 4 == 0})
                case 6 if names:
                    memory.extend(rng.choice(names), at_hour(start))
                case 7 if names:
                    memory.release(rng.choice(names))
                case 8:
                    memory.close(name, start, start + 1, "d0")
        owners = tuple(
            rng.sample(sorted(memory.fleet.reservations), min(len(memory.fleet.reservations), step % 2))
        )
        term = Term(
            rng.choice([LONG_AGO, hour(start)]), rng.choice([FOREVER, hour(6), hour(start + 1)]), owners
        )
        view, fresh = index_during(memory.fleet.hosts, term), reloaded(memory.fleet).hosts
        fresh.put(*[host.during(term) for host in fresh.walk(fresh.all_hosts)])
        assert summary(view, view.walk(view.all_hosts)) == summary(fresh, fresh.walk(fresh.all_hosts))

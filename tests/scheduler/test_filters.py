"""The filters that the search skips as implied would have removed no further host."""

import random

from slotwise.model.requests import variants_of
from slotwise.scheduler.filters import FILTERS, candidate_hosts
from tests.support.generators import random_host, random_request
from tests.support.memory import Memory, as_request


def test_skipping_implied_filters_changes_no_candidates():
    removed_by_implied = 0
    for seed in range(100):
        rng = random.Random(seed)
        index = Memory(*(random_host(rng, f"h{number}") for number in range(4))).fleet.hosts
        for _ in range(5):
            request = variants_of(as_request(random_request(rng)))[0]
            passing_all = index.all_hosts
            for host_filter in FILTERS:
                for lookup in host_filter.lookups(request):
                    if (hosts := lookup.find_hosts(index)) is not None:
                        passing_all &= hosts
                        if host_filter.is_implied and host_filter.is_implied(request):
                            removed_by_implied += (index.all_hosts & ~hosts).bit_count()
            assert candidate_hosts(index, request) == passing_all, seed
    assert removed_by_implied > 100

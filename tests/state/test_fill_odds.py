import math
import random
from contextlib import suppress

import pytest

from slotwise import NoFit
from slotwise.state.fill_odds import log_odds_by_free_units
from tests.support.memory import Memory, ask, gpus, host
from tests.support.seeds import slow_after


def test_room_that_the_usual_sizes_fill_has_better_odds_than_less_room_that_they_do_not():
    log_odds = log_odds_by_free_units(((35, 1), (60, 1)), 100)
    assert min(log_odds[35], log_odds[60], log_odds[70]) > max(log_odds[20], log_odds[50])


def test_with_no_history_taking_units_costs_the_same_on_every_device():
    log_odds = log_odds_by_free_units((), 100)
    assert len({log_odds[free] - log_odds[free - 7] for free in range(7, 101)}) == 1


def test_the_odds_are_finite_for_any_sizes():
    for rng in map(random.Random, range(60)):
        most_units = rng.choice([1, 2, 7, 100, 256])
        sizes = sorted({rng.randint(1, most_units + 3) for _ in range(rng.choice([1, 2, 30]))})
        weights = tuple((size, rng.choice([1, 128])) for size in sizes)
        assert all(map(math.isfinite, log_odds_by_free_units(weights, most_units)))


@pytest.mark.parametrize("units_per_percent", slow_after(1, [1, 40]))
def test_pack_keeps_up_with_first_fit_when_the_size_that_fills_gaps_is_scarce(units_per_percent):
    share = {"class": "CUSTOM_SHARE", "count": 100 * units_per_percent}
    memory = Memory(*(host(f"h{number}", *gpus(8, share)) for number in range(10)))
    packed, free_under_first_fit = 0, [100] * 80
    for percent in random.Random(1).choices([15, 35, 45, 60], k=250):
        with suppress(NoFit):
            memory.claim(ask({"same": "device"}, gpu=share | {"count": percent * units_per_percent}))
            packed += percent
        with suppress(StopIteration):
            card = next(card for card, free in enumerate(free_under_first_fit) if free >= percent)
            free_under_first_fit[card] -= percent
    assert packed >= 0.995 * sum(100 - free for free in free_under_first_fit)

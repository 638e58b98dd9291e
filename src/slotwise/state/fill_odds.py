"""Estimates how likely the free units of a shared device are to be used up by the requests to come.

Think of drawing sizes at random until the draw stops, and of scoring the outcome by how few units are left. A
device's *odds* are the total score of all sequences of sizes that fit in its free units.

If sizes were drawn as often as they are asked for, the best sequences would lean on whichever size fills
gaps, and every device would count on getting more of that size than will come. So the draw's weights are
corrected until the high-scoring sequences hold each size in the proportion in which it arrives.
"""

from bisect import bisect_right
from collections.abc import Sequence
from functools import lru_cache
from math import exp, fsum, log, sqrt

# A sequence scores about half as much for each further percent of the device that it leaves.
_DECAY_OVER_A_DEVICE = 64
_CORRECTION_ROUNDS = 4
_RESOLUTION = 1024


@lru_cache(maxsize=64)
def log_odds_by_free_units(size_weights: tuple[tuple[int, int], ...], most_units: int) -> list[float]:
    """Return the logarithm of the odds for each number of free units, up to a whole device's.

    `size_weights` has each size that is asked for, the smallest first, with how often that is.
    """
    sizes = [size for size, _ in size_weights if size <= most_units]
    arrival_shares = weights = _as_shares([weight for _, weight in size_weights[: len(sizes)]])
    decay_per_unit = _rounded(_DECAY_OVER_A_DEVICE / most_units)
    score_by_units_left = [exp(-decay_per_unit * units) for units in range(most_units + 1)]
    for _ in range(_CORRECTION_ROUNDS):
        # Summing twice scores all that can come before a size and after it. That, times the size's weight,
        # is in proportion to how often the size is drawn.
        around = _sum_over_sequences(sizes, weights, _sum_over_sequences(sizes, weights, score_by_units_left))
        # Each weight goes only half of the way, since all of them change at once.
        weights = _as_shares(
            [
                sqrt(weight * share / around[most_units - size])
                for size, weight, share in zip(sizes, weights, arrival_shares, strict=True)
            ]
        )
    all_odds = _sum_over_sequences(sizes, weights, score_by_units_left)
    return [_rounded(log(odds)) for odds in all_odds]


def _sum_over_sequences(
    sizes: list[int], weights: list[float], score_by_units_left: list[float]
) -> list[float]:
    """Return, for each number of units, the weighted sum of the scores of all sequences that fit in it."""
    sums: list[float] = []
    for units, score in enumerate(score_by_units_left):
        fitting = zip(sizes[: bisect_right(sizes, units)], weights, strict=False)
        sums.append(score + sum([weight * sums[units - size] for size, weight in fitting]))
    return sums


def _rounded(logarithm: float) -> float:
    """Round a logarithm, so that equal differences compare as equal."""
    return round(logarithm * _RESOLUTION) / _RESOLUTION


def _as_shares(amounts: Sequence[float]) -> list[float]:
    total = fsum(amounts)
    return [amount / total for amount in amounts]

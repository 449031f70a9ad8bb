"""What the free part of a card is worth, given the sizes that pods come in. Pure.

A gap is worth what will be put in it: with pods of 30% and 70%, a gap of 30% is worth far more than one of
29%. Give each size a price, and suppose that a card is filled in any way that fits, with odds that grow as
exp(the sum of the prices / temperature). Move the prices until cards filled so would hold the sizes in the
proportions seen. A gap's worth is then the soft maximum of the prices that it can collect.
"""

from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]

STEPS = 100  # a size is a whole number of percent

_TEMPERATURE = 0.0075  # the odds reach about exp(1 / this), which a float must hold
_ROUNDS = 50
_PACE = 0.4


@lru_cache(maxsize=64)
def gap_worth(demand: tuple[tuple[int, int], ...]) -> Floats:
    """The worth of 0 to STEPS percent free, from 0 to 1. `demand` pairs each size with its count."""
    sizes = np.array([size for size, _ in demand])
    wanted = np.array([count for _, count in demand], dtype=float)
    wanted /= wanted.sum()
    prices = sizes / STEPS
    for _ in range(_ROUNDS):
        odds = np.exp(prices / _TEMPERATURE)
        exactly = _ways_to_fill(sizes, odds)
        within = np.cumsum(exactly)
        worth: Floats = _TEMPERATURE * np.log(within)
        # A pod can stand anywhere in the order of filling: after some pods, and before some others.
        held = odds * np.convolve(exactly, within)[STEPS - sizes]
        shortfall = np.log(wanted / (held / held.sum() + 1e-12))
        prices = prices + _PACE * _TEMPERATURE * np.clip(shortfall, -3, 3)
        prices += (1 - worth[STEPS]) * sizes / STEPS / 2  # keeps an empty card's worth near 1
    worth /= worth[STEPS]
    return worth


def _ways_to_fill(sizes: NDArray[np.int64], odds: Floats) -> Floats:
    """For each total, the odds of all the sequences of pods that add up to it.

    With p the polynomial of one pod, that is 1 + p + p^2 + ... = (1 + p)(1 + p^2)(1 + p^4)...
    """
    ways, power = np.zeros(STEPS + 1), np.zeros(STEPS + 1)
    ways[0], power[sizes] = 1, odds
    while power.any():
        ways += np.convolve(ways, power)[: STEPS + 1]
        power = np.convolve(power, power)[: STEPS + 1]
    return ways

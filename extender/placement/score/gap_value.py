"""Learns the value of a gap, the free memory of one card, from the sizes that pods come in. Pure.

A gap is as valuable as the pods that could fill it: with pods of 30% and 70%, a gap of 30% is worth far more
than one of 29%. Each pod size gets a value. A card is taken to be filled by any sequence of pods that fits,
with odds of exp(the sum of their values / temperature). The sizes' values are adjusted until cards filled
that way hold the sizes in the proportions observed. The value of a gap is then the soft maximum
(log-sum-exp) of the summed values, over all the sequences that fit in it.
"""

from functools import lru_cache

import numpy as np

from cluster.arrays import Floats, Ints

STEPS = 100  # a size is a whole number of percent

_TEMPERATURE = 0.0075  # lower is nearer a true maximum; the odds reach exp(1 / this), which a float must hold
_ROUNDS = 50  # of adjustment
_LEARNING_RATE = 0.4  # the part of a size's error that one round corrects
_MAX_ERROR = 3  # caps that error, which is ln(observed share / modelled share)


@lru_cache(maxsize=64)
def gap_values(demand: tuple[tuple[int, int], ...]) -> Floats:
    """Return the value, from 0 to 1, of each gap from 0 to 100%. `demand` holds (size in %, count) pairs."""
    sizes = np.array([size for size, _ in demand])
    observed = np.array([count for _, count in demand], dtype=float)
    observed /= observed.sum()
    size_values = sizes / STEPS
    for _ in range(_ROUNDS):
        odds = np.exp(size_values / _TEMPERATURE)
        exactly = _ways_to_fill(sizes, odds)
        within = np.cumsum(exactly)
        values: Floats = _TEMPERATURE * np.log(within)
        # A pod can be anywhere in the sequence: after some pods, and before some others.
        modelled = odds * np.convolve(exactly, within)[STEPS - sizes]
        error = np.log(observed / (modelled / modelled.sum() + 1e-12))
        size_values = size_values + _LEARNING_RATE * _TEMPERATURE * np.clip(error, -_MAX_ERROR, _MAX_ERROR)
        size_values += (1 - values[STEPS]) * sizes / STEPS / 2  # keeps an empty card's value near 1
    values /= values[STEPS]
    return values


def _ways_to_fill(sizes: Ints, odds: Floats) -> Floats:
    """Return, for each total size, the summed odds of all the sequences of pods that add up to it.

    With p the polynomial of one pod, that is 1 + p + p^2 + ... = (1 + p)(1 + p^2)(1 + p^4)...
    """
    ways, power = np.zeros(STEPS + 1), np.zeros(STEPS + 1)
    ways[0], power[sizes] = 1, odds
    while power.any():
        ways += np.convolve(ways, power)[: STEPS + 1]
        power = np.convolve(power, power)[: STEPS + 1]
    return ways

"""Estimates with 95% intervals."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import numpy.typing as npt

Z = 1.959964
RESAMPLES = 1000
Interval = tuple[float, float]


def wilson(hits: int, trials: int) -> Interval:
    if not trials:
        return 0.0, 1.0
    middle = (hits + Z**2 / 2) / (trials + Z**2)
    reach = Z * (hits * (trials - hits) / trials + Z**2 / 4) ** 0.5 / (trials + Z**2)
    return max(middle - reach, 0.0), min(middle + reach, 1.0)


def _resamples(size: int) -> Iterator[npt.NDArray[Any]]:
    """Every call draws the same rows, so two statistics of the same items are paired."""
    random = np.random.default_rng(0)
    return (random.integers(size, size=size) for _ in range(RESAMPLES))


def percentiles(samples: npt.ArrayLike) -> Interval:
    low, high = np.percentile(np.asarray(samples), [2.5, 97.5])
    return float(low), float(high)


def compute_percentile_interval(samples: npt.ArrayLike) -> Interval | None:
    """None if the interval has zero width: identical resamples do not measure the uncertainty."""
    low, high = percentiles(samples)
    return None if np.isclose(low, high) else (low, high)


def bootstrap(statistic: Callable[..., float], *columns: npt.NDArray[Any]) -> Interval:
    """The percentile interval of a statistic, over resamples of the columns' rows."""
    resamples = _resamples(len(columns[0]))
    return percentiles([statistic(*(column[rows] for column in columns)) for rows in resamples])


def resampled_totals(counts: npt.NDArray[Any]) -> npt.NDArray[Any]:
    """The sum over the first axis, for each resample of it."""
    flat, size = counts.reshape(len(counts), -1).astype(float), len(counts)
    totals = [np.bincount(rows, minlength=size) @ flat for rows in _resamples(size)]
    return np.reshape(totals, (RESAMPLES, *counts.shape[1:]))


def bootstrap_p(differences: npt.NDArray[Any]) -> float:
    """Two-sided, from a difference in each resample."""
    rarer = min((differences <= 0).sum(), (differences >= 0).sum())
    return min(2 * float(rarer + 1) / (len(differences) + 1), 1.0)


def mean_interval(values: npt.NDArray[Any]) -> Interval | None:
    """By the normal approximation. None if the values have no variance to estimate it from."""
    if len(values) < 2 or not np.ptp(values):
        return None
    mean, reach = float(values.mean()), float(Z * values.std(ddof=1) / len(values) ** 0.5)
    return mean - reach, mean + reach


def mcnemar(only_first: int, only_second: int) -> float:
    """The exact two-sided p, from the counts of the pairs that disagree."""
    pairs, k = only_first + only_second, np.arange(min(only_first, only_second))
    log_choose = np.concatenate(([0.0], np.cumsum(np.log((pairs - k) / (k + 1)))))
    return min(2 * float(np.exp(log_choose - pairs * np.log(2)).sum()), 1.0)


def compute_paired_interval(only_first: int, only_second: int, pair_count: int) -> Interval | None:
    """Tango's score interval for the first proportion minus the second, on the same items.

    Unlike the normal approximation, it keeps its coverage when few or no pairs disagree.
    """
    if not pair_count:
        return None
    first_rate, second_rate = only_first / pair_count, only_second / pair_count
    estimate = first_rate - second_rate

    def is_rejected(difference: float) -> bool:
        # The maximum-likelihood `second_rate` under this difference is the root of a quadratic.
        linear = (2 - estimate) * difference - first_rate - second_rate
        spread = difference * (1 - difference)
        constrained_rate = (max(linear**2 + 8 * second_rate * spread, 0) ** 0.5 - linear) / 4
        return pair_count * (estimate - difference) ** 2 > Z**2 * (2 * constrained_rate + spread)

    def bisect_bound(outside: float) -> float:
        inside = estimate
        for _ in range(50):
            middle = (inside + outside) / 2
            inside, outside = (inside, middle) if is_rejected(middle) else (middle, outside)
        return inside

    return bisect_bound(-1.0), bisect_bound(1.0)


def pearson(x: npt.NDArray[Any], y: npt.NDArray[Any]) -> float:
    """0 where either has no spread."""
    x, y = x - x.mean(), y - y.mean()
    spread = np.sqrt((x * x).sum() * (y * y).sum())
    return float((x * y).sum() / spread) if spread else 0.0


def weighted_kappa(first: npt.NDArray[Any], second: npt.NDArray[Any], power: int) -> float:
    """Cohen's kappa, where ratings d apart disagree by d to some power. 1 if none ever could."""
    levels, counts = zip(*(np.unique(r, return_counts=True) for r in (first, second)), strict=True)
    distance = np.abs(levels[0][:, None] - levels[1]) ** power
    by_chance = counts[0] @ distance @ counts[1] / len(first) ** 2
    return float(1 - np.mean(np.abs(first - second) ** power) / by_chance) if by_chance else 1.0


def average_precision(right: Sequence[bool] | npt.NDArray[Any]) -> float:
    """The mean of the precisions at each right answer of a ranked list."""
    rank = np.flatnonzero(right) + 1
    return float(np.mean(np.arange(1, len(rank) + 1) / rank)) if len(rank) else 0.0

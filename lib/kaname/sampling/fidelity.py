"""How far a proposal a' is from the baseline a, once both are restricted to accepted text.

Those restrictions are g' and g, and Z' and Z are the acceptance rates, so that
KL(g‖a') = KL(g‖g') − log Z'. Intervals are by the delta method.
"""

import math
from typing import NamedTuple

import numpy as np

from kaname.statistics import Interval, Z, wilson

ENOUGH = 30  # accepted draws, distinct ones, and effective ones
HEAVY_TAIL = 0.7
WHOLE = 0.95  # of g's mass: sentences that cover this much leave no tail to judge
LEAST_REACH = 0.8


class Rate(NamedTuple):
    accepted: int
    checked: int

    @property
    def value(self) -> float:
        return self.accepted / self.checked if self.checked else 0.0

    @property
    def interval(self) -> Interval:
        return wilson(*self)

    @property
    def surprisal(self) -> "Estimate | None":
        """−log Z"""
        if not self.accepted:
            return None
        return Estimate(-math.log(self.value), (1 - self.value) / self.accepted)


class Estimate(NamedTuple):
    mean: float
    variance: float

    def plus(self, other: "Estimate | None", sign: int = 1) -> "Estimate | None":
        return other and Estimate(self.mean + sign * other.mean, self.variance + other.variance)

    @property
    def value(self) -> float:
        return max(self.mean, 0.0) + 0.0

    @property
    def interval(self) -> Interval:
        reach = Z * math.sqrt(self.variance)
        return max(self.mean - reach, 0.0), max(self.mean + reach, 0.0)


class Divergence(NamedTuple):
    filtered: Estimate | None = None  # KL(g‖g')
    whole: Estimate | None = None  # KL(g‖a')
    problem: str | None = None


def direct(log_ratios: np.ndarray, baseline: Rate, proposal: Rate) -> Divergence:
    """From log a − log a' at the baseline's accepted draws, which are exact samples of g."""
    if len(log_ratios) < ENOUGH:
        return Divergence(problem=f"under {ENOUGH} accepted baseline draws")
    mean = Estimate(float(log_ratios.mean()), float(log_ratios.var(ddof=1)) / len(log_ratios))
    whole = mean.plus(baseline.surprisal)
    filtered = whole and whole.plus(proposal.surprisal, -1)
    return Divergence(filtered, whole, None if filtered else "no accepted draw")


class Weights(NamedTuple):
    """What says whether importance sampling can be believed."""

    effective: float
    distinct: int
    k_hat: float | None
    coverage: float | None  # the share of g's mass that the accepted sentences have
    reach: float  # the weights' own estimate of Z, over the least that the baseline allows

    @staticmethod
    def of(
        log_weights: np.ndarray, distinct_log_a: np.ndarray, baseline: Rate, proposal: Rate
    ) -> "Weights":
        weights = np.exp(np.maximum(log_weights - log_weights.max(), -300))
        mass = float(np.exp(distinct_log_a).sum())
        own_z = proposal.value * float(np.exp(np.minimum(log_weights, 100)).mean())
        return Weights(
            float(weights.sum() ** 2 / (weights**2).sum()),
            len(distinct_log_a),
            pareto_k(weights),
            min(mass / baseline.value, 1.0) if baseline.accepted else None,
            own_z / max(baseline.interval[0], mass, 1e-300),
        )

    def problem(self, baseline: Rate) -> str | None:
        whole = baseline.accepted >= ENOUGH and (self.coverage or 0) >= WHOLE
        if not whole and self.distinct < ENOUGH:
            return f"under {ENOUGH} distinct sentences"
        if self.effective < ENOUGH:
            return f"ESS under {ENOUGH}"
        if not whole and (self.k_hat or 0) > HEAVY_TAIL:
            return f"k-hat over {HEAVY_TAIL}"
        return "the draws miss much of g" if self.reach < LEAST_REACH else None


def snis(
    log_weights: np.ndarray, weights: Weights, baseline: Rate, proposal: Rate, check: Divergence
) -> Divergence:
    """The paper's equation 2, from log a − log a' at the proposal's accepted draws."""
    if problem := weights.problem(baseline):
        return Divergence(problem=problem)
    log_v = log_weights - np.logaddexp.reduce(log_weights) + math.log(len(log_weights))
    v = np.exp(log_v)
    kl = float(np.mean(v * log_v))
    filtered = Estimate(kl, float(np.var(v * (log_v - kl - 1), ddof=1)) / len(v))
    # What the proposal never draws can hold most of the divergence, and only g's samples show it.
    gap = filtered.plus(check.filtered, -1)
    if gap and gap.mean < -3 * math.sqrt(gap.variance):
        return Divergence(problem="far below the direct estimate")
    return Divergence(filtered, filtered.plus(proposal.surprisal))


def pareto_k(weights: np.ndarray) -> float | None:
    """The shape of the weights' tail (Vehtari et al. 2024), by Zhang and Stephens's fit."""
    ordered = np.sort(weights)
    cutoff = ordered[-1 - int(min(len(ordered) / 5, 3 * math.sqrt(len(ordered))))]
    tail = ordered[ordered > cutoff * (1 + 1e-4)] - cutoff
    if (n := len(tail)) < 5:
        return None
    points = 30 + int(math.sqrt(n))
    spread = 1 - np.sqrt(points / (np.arange(points) + 0.5))
    theta = 1 / tail[-1] + spread / (3 * tail[int(n / 4 + 0.5) - 1])
    theta = theta[np.abs(theta) * tail[-1] > 1e-9]
    shapes = np.log1p(-theta[:, None] * tail).mean(1)
    likelihood = n * (np.log(-theta / shapes) - shapes - 1)
    best = theta @ np.exp(likelihood - np.logaddexp.reduce(likelihood))
    return float((np.log1p(-best * tail).sum() + 5) / (n + 10))

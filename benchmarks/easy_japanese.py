"""Fits the Easy Japanese grades on one half of MATCHA, and tests them on the other.

    python -m benchmarks.easy_japanese MATCHA_FOLDER

It needs `pip install jreadability unidic-lite`. The halves are alternate blocks of 100 lines,
which keeps most articles whole.
"""

import sys
from pathlib import Path

import numpy as np
from scipy.stats import mannwhitneyu

from kaname.sampling.constraints import PASSING_GRADE
from kaname.sampling.constraints.easy_japanese import LIMITS, grade, measure
from kaname_jobs.cli.output import print_table

# The shares of the experts' easy texts that get 5, then 4, 3 and 2 or better.
QUANTILES = (0.5, 0.85, 0.95, 0.99)


def halves(folder, kind):
    lines = Path(folder, f"matcha.{kind}").read_text().removesuffix("\n").split("\n")
    return [[line for n, line in enumerate(lines) if n // 100 % 2 == half] for half in (0, 1)]


def values(texts):
    return np.array([[each.value for each in measure(text).values()] for text in texts])


def fit(easy):
    limits = np.quantile(values(easy), QUANTILES, axis=0, method="higher").T
    return {
        name: tuple((np.ceil(row * 100 - 1e-9) / 100).tolist())
        for name, row in zip(LIMITS, limits, strict=True)
    }


def grades(texts, limits):
    return np.array([list(map(grade, row, limits.values())) for row in values(texts)])


def auc(easy, ordinary):
    return float(mannwhitneyu(easy, ordinary).statistic / len(easy) / len(ordinary))


def main(folder):
    import fugashi
    from jreadability import compute_readability

    (fitted_on, easy), (_, ordinary) = halves(folder, "simp"), halves(folder, "comp")
    print("LIMITS =", limits := fit(fitted_on))
    graded, tagger = [grades(texts, limits) for texts in (easy, ordinary)], fugashi.Tagger()
    scores = {name: [each[:, n] for each in graded] for n, name in enumerate(limits)}
    scores["total of the grades"] = [each.sum(1) for each in graded]
    scores["jreadability"] = [
        [compute_readability(t, tagger) for t in texts] for texts in (easy, ordinary)
    ]
    print_table([{"score": name, "AUC": auc(*pair)} for name, pair in scores.items()])
    print(
        "Accepted, easy then ordinary:",
        *(f"{(each >= PASSING_GRADE).all(1).mean():.1%}" for each in graded),
    )


if __name__ == "__main__":
    main(*sys.argv[1:])

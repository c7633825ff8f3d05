"""What frequency alone would answer, with no context."""

import math
import random
from collections import Counter
from collections.abc import Callable, Iterable

import numpy as np

from kaname.probing.items import Item


def _split_units(item: Item, candidate: str) -> list[str]:
    if not item.is_sentence:
        return [candidate]
    return candidate.split() if " " in candidate else list(candidate)


def by_frequency(read_items: Callable[[], Iterable[Item]]) -> np.ndarray:
    """Unigram counts over the other items' correct answers. A seeded coin settles a tie."""
    counts = Counter(unit for item in read_items() for unit in _split_units(item, item.correct))
    total, coin = counts.total() + len(counts), random.Random(0)

    def is_right(item: Item) -> bool:
        own_units, scores = _split_units(item, item.correct), []
        count_own = Counter(own_units).__getitem__ if len(own_units) > 1 else own_units.count
        for answer in (item.correct, *item.wrong):
            shares = [(counts[u] - count_own(u) + 1) / total for u in _split_units(item, answer)]
            scores.append((math.fsum(map(math.log, shares)), coin.random()))
        return scores[0] > max(scores[1:])

    return np.fromiter(map(is_right, read_items()), float)

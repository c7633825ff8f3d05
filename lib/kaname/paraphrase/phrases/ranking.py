"""The score that ranks a phrase's paraphrases. docs/evaluation.md has the alternatives tried."""

import numpy as np

from kaname.arrays import Array, group
from kaname.kernels import kernel
from kaname.paraphrase.corpus.grammar import INFLECTION, Closing
from kaname.paraphrase.phrases.matrix import Block
from kaname.paraphrase.phrases.product import Found

PRIOR_COUNT = 4
OTHER_INFLECTION = 0.25


def score(found: Found, own: Block, other: Block) -> Array:
    """A product of factors from 0 to 1."""
    own_total = own.phrase_total[found.phrase].astype(np.float32)
    other_total = other.phrase_total[found.paraphrase].astype(np.float32)
    # The Bhattacharyya coefficient of the two phrases' pivots, shrunk where counts are small.
    alike = found.overlap / np.sqrt((own_total + PRIOR_COUNT) * (other_total + PRIOR_COUNT))
    both_ways = found.probability * np.sqrt(own_total / other_total)  # the geometric mean
    breadth = found.shared / (np.minimum(own_total, other_total) + PRIOR_COUNT)
    # Who looks up a dictionary form wants another word, not 美しく for 美しい.
    asked_plain = INFLECTION[own.category[found.phrase]] == Closing.plain
    inflected = INFLECTION[other.category[found.paraphrase]] > Closing.plain
    penalty = np.where(asked_plain & inflected, OTHER_INFLECTION, 1)
    return (alike * np.sqrt(both_ways * breadth) * penalty).astype(np.float32)


def order(phrase: Array, score: Array, paraphrase: Array) -> Array:
    """By phrase, then from the highest score, then by paraphrase."""
    key = (~score.view(np.uint32)).astype(np.uint64) << np.uint64(32) | paraphrase
    return _sort_groups(*group(phrase, phrase.max(initial=0) + 1), key)


@kernel
def _sort_groups(start: Array, rows: Array, key: Array) -> Array:
    for n in range(len(start) - 1):
        if start[n + 1] - start[n] > 1:
            members = rows[start[n] : start[n + 1]]
            members[:] = members[np.argsort(key[members])]
    return rows

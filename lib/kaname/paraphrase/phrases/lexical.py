"""Lexical weights and inner alignments of phrase pairs, as Moses defines them."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kaname.arrays import Array, group, intern, owners, values
from kaname.kernels import kernel
from kaname.paraphrase.align.links import Links
from kaname.paraphrase.phrases.spans import LONGEST, Tokens

DECIMALS = 7  # Moses keeps word probabilities in a text file
# Every set of positions within a phrase, in the order in which Moses compares them.
_SETS = sorted([n for n in range(LONGEST) if mask >> n & 1] for mask in range(1 << LONGEST))
_RANK_OF_MASK = np.argsort([sum(1 << n for n in members) for members in _SETS]).astype(np.uint64)


class WordLinks(NamedTuple):
    """A shard's links as token numbers, then one to NULL (-1) from each unlinked token."""

    source: Array
    target: Array
    keys: pa.Array  # of the shard's word pairs, source words and target words
    key_of: Array  # three rows: each link's pair, source word and target word

    @staticmethod
    def of(text: Tokens, pivot: Tokens, links: Links) -> WordLinks:
        sentence = owners(links.start)
        source, target = text.start[sentence] + links.source, pivot.start[sentence] + links.target
        lone_source = np.flatnonzero(np.bincount(source, minlength=text.start[-1]) == 0)
        lone_target = np.flatnonzero(np.bincount(target, minlength=pivot.start[-1]) == 0)
        source = np.concatenate((source, lone_source, np.full(len(lone_target), -1)))
        target = np.concatenate((target, np.full(len(lone_source), -1), lone_target))
        # NULL is spelled as nothing, which no token is.
        first, second = (
            vocabulary.take(pa.array(word[tokens], mask=tokens < 0)).fill_null("")
            for (word, vocabulary), tokens in ((text.words(), source), (pivot.words(), target))
        )
        spellings = [(first, second, "\t"), (first, "", "\n"), ("", second, "\v")]
        key, keys = intern(pa.concat_arrays([pc.binary_join_element_wise(*s) for s in spellings]))
        return WordLinks(source, target, keys, key.reshape(3, -1))

    def counts(self) -> Array:
        return np.bincount(self.key_of.ravel())

    def factors(self, total: Array) -> tuple[Array, Array]:
        """For each source token, then each target token: the mean of w(it | a word it links to)."""
        joint, of_source, of_target = total[self.key_of]

        def mean(tokens: Array, given: Array) -> Array:
            weight = _rounded(joint / given)
            return np.asarray(np.bincount(tokens + 1, weight)[1:] / np.bincount(tokens + 1)[1:])

        return mean(self.source, of_target), mean(self.target, of_source)


def _rounded(ratios: Array) -> Array:
    """As printf rounds; scaling first would move some halves."""
    ratio, distinct = intern(pa.array(ratios))
    return np.array([round(r, DECIMALS) for r in values(distinct).tolist()])[ratio]


def describe(
    spans: Array, other_spans: Array, tokens: Array, others: Array, factor: Array
) -> tuple[Array, Array]:
    """Each instance's lexical weight, and its links by word of `spans`, as one sortable number.

    No link leaves a phrase pair, so a token's factor is the same in every pair that holds it.
    """
    real = (tokens >= 0) & (others >= 0)
    start, order = group(tokens[real], len(factor))
    return _describe(spans, other_spans, start, others[real][order], factor, _RANK_OF_MASK)


@kernel
def _describe(
    spans: Array, other_spans: Array, start: Array, linked: Array, factor: Array, rank: Array
) -> tuple[Array, Array]:
    weight, pattern = np.ones(len(spans)), np.zeros(len(spans), np.uint64)
    for n, span in enumerate(spans):
        for place in range(span % LONGEST + 1):
            token, mask = span // LONGEST + place, 0
            for other in linked[start[token] : start[token + 1]]:
                mask |= 1 << (other - other_spans[n] // LONGEST)
            weight[n] *= factor[token]
            pattern[n] |= rank[mask] << np.uint64(8 * (LONGEST - 1 - place))
    return weight, pattern


def spell(patterns_by_target: Array) -> pa.Array:
    number, distinct = intern(pa.array(patterns_by_target))
    texts = [
        " ".join(
            f"{j}-{i}" for i, rank in enumerate(pattern.to_bytes(LONGEST)) for j in _SETS[rank]
        )
        for pattern in distinct.to_pylist()
    ]
    return pa.array(texts, pa.string()).take(number)

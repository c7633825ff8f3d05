"""The spans of a shard's sentences that its links pair up, as Moses extracts them.

A span is one integer: its first token's place in the shard, times LONGEST, plus its length less 1.
"""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kaname.arrays import Array, Strings, intern, whole
from kaname.kernels import at, kernel
from kaname.paraphrase.align.links import Links

LONGEST = 8


class Tokens(NamedTuple):
    """Sentence n is the tokens `start[n] : start[n + 1]`. In `spaced`, each ends in a space."""

    start: Array
    spaced: Strings

    @staticmethod
    def of(sentences: pa.Array | pa.ChunkedArray) -> Tokens:
        text = Strings.of(pc.binary_join_element_wise(whole(sentences), "", " "))
        token_start = np.concatenate(([0], np.flatnonzero(text.data[: text.start[-1]] == 32) + 1))
        return Tokens(np.searchsorted(token_start, text.start), Strings(token_start, text.data))

    def words(self) -> tuple[Array, pa.Array]:
        """Each token's number in the vocabulary, and the vocabulary."""
        word, vocabulary = intern(self.spaced.to_arrow())
        return word, pc.ascii_rtrim(vocabulary, " ")

    def phrases(self, spans: Array) -> pa.Array:
        return _cut_out(self.spaced, spans).to_arrow()


class Instances(NamedTuple):
    """Each extraction of a phrase pair, in the order of source spans."""

    source: Array
    target: Array


def extract(source: Tokens, target: Tokens, links: Links, max_length: int) -> Instances:
    def fill(size: int) -> tuple[int, Instances]:
        found = Instances(np.empty(size, np.int32), np.empty(size, np.int32))
        return _extract(source.start, target.start, links, max_length, found), found

    count, found = fill(4 * len(source.spaced.start))
    if count > len(found.source):
        count, found = fill(count)
    return Instances(found.source[:count], found.target[:count])


@kernel
def _extract(
    source_start: Array, target_start: Array, links: Links, max_length: int, found: Instances
) -> int:
    """Fill `found` as far as it goes, and return how many instances there are."""
    longest = max(np.diff(source_start).max(), np.diff(target_start).max())
    # The lowest and highest position that each word is linked to; (longest, -1) for none.
    lowest_target, highest_target, lowest_source, highest_source = np.empty((4, longest), np.int32)
    count = 0
    for sentence in range(len(source_start) - 1):
        height = source_start[sentence + 1] - source_start[sentence]
        width = target_start[sentence + 1] - target_start[sentence]
        lowest_target[:height], highest_target[:height] = longest, -1
        lowest_source[:width], highest_source[:width] = longest, -1
        for link in range(links.start[sentence], links.start[sentence + 1]):
            j, i = links.source[link], links.target[link]
            lowest_target[j] = min(lowest_target[j], i)
            highest_target[j] = max(highest_target[j], i)
            lowest_source[i] = min(lowest_source[i], j)
            highest_source[i] = max(highest_source[i], j)

        for first in range(height):
            low, high = longest, -1
            for last in range(first, min(first + max_length, height)):
                low, high = min(low, lowest_target[at(last)]), max(high, highest_target[at(last)])
                if high < 0:
                    continue
                if high - low >= max_length:
                    break
                leaves = False
                for i in range(low, high + 1):
                    leaves |= (lowest_source[at(i)] < first) | (highest_source[at(i)] > last)
                if leaves:
                    continue
                span = (source_start[sentence] + first) * LONGEST + last - first
                for left in range(low, max(high - max_length, -1), -1):
                    if left < low and highest_source[at(left)] >= 0:
                        break
                    for right in range(high, min(left + max_length, width)):
                        if right > high and highest_source[at(right)] >= 0:
                            break
                        if count < len(found.source):
                            found.source[at(count)] = span
                            opening = target_start[sentence] + left
                            found.target[at(count)] = opening * LONGEST + right - left
                        count += 1
    return count


@kernel
def number(spans: Array, tokens: int) -> tuple[Array, Array]:
    """Number the distinct spans in order of appearance: each one's number, and the spans."""
    number_of = np.zeros(tokens * LONGEST, np.int32)
    numbers, distinct = np.empty_like(spans), np.empty_like(spans)
    count = 0
    for n, span in enumerate(spans):
        if number_of[at(span)] == 0:
            distinct[count] = span
            count += 1
            number_of[at(span)] = count
        numbers[n] = number_of[at(span)] - 1
    return numbers, distinct[:count]


@kernel
def _cut_out(spaced: Strings, spans: Array) -> Strings:
    start = np.zeros(len(spans) + 1, np.int64)
    for n, span in enumerate(spans):
        first = span // LONGEST
        size = spaced.start[at(first + span % LONGEST + 1)] - spaced.start[at(first)] - 1
        start[n + 1] = start[n] + size
    data = np.empty(start[-1], np.uint8)
    for n, span in enumerate(spans):
        opening = spaced.start[at(span // LONGEST)]
        for byte in range(start[n + 1] - start[n]):
            data[at(start[n] + byte)] = spaced.data[at(opening + byte)]
    return Strings(start, data)

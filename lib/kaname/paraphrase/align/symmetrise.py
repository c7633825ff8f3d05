"""grow-diag-final, with the order of visits of Moses's symal."""

import numpy as np

from kaname.arrays import Array
from kaname.kernels import kernel
from kaname.paraphrase.align.links import Links

UNLINKED = -1
NEIGHBOURS = ((-1, 0), (0, -1), (1, 0), (0, 1), (-1, -1), (-1, 1), (1, -1), (1, 1))


@kernel
def grow_diag_final(
    source_start: Array, target_start: Array, target_of: Array, source_of: Array
) -> Links:
    """Join two directed alignments, each giving a position or UNLINKED for every token."""
    start = np.zeros(len(source_start), np.int32)
    source = np.empty(len(target_of) + len(source_of), np.int16)
    target = np.empty_like(source)
    found = 0
    for sentence in range(len(start) - 1):
        linked = _grow(
            target_of[source_start[sentence] : source_start[sentence + 1]],
            source_of[target_start[sentence] : target_start[sentence + 1]],
        )
        for j in range(linked.shape[1]):
            for i in range(linked.shape[0]):
                if linked[i, j]:
                    source[found], target[found] = j, i
                    found += 1
        start[sentence + 1] = found
    return Links(start, source[:found], target[:found])


@kernel
def _grow(target_of: Array, source_of: Array) -> Array:
    """Rows are target positions i, columns are source positions j."""
    rows, columns = len(source_of), len(target_of)
    linked = np.zeros((rows, columns), np.bool_)
    row_covered, column_covered = np.zeros(rows, np.bool_), np.zeros(columns, np.bool_)

    def link_if_uncovered(i: int, j: int) -> bool:
        if row_covered[i] and column_covered[j]:
            return False
        linked[i, j] = row_covered[i] = column_covered[j] = True
        return True

    for j in range(columns):
        if target_of[j] != UNLINKED and source_of[target_of[j]] == j:
            link_if_uncovered(target_of[j], j)
    growing = True
    while growing:
        growing = False
        for i in range(rows):
            for j in range(columns):
                if not linked[i, j]:
                    continue
                for down, right in NEIGHBOURS:
                    y, x = i + down, j + right
                    inside = 0 <= y < rows and 0 <= x < columns
                    if inside and (source_of[y] == x or target_of[x] == y):
                        growing |= link_if_uncovered(y, x)
    for i in range(rows):
        if source_of[i] != UNLINKED:
            link_if_uncovered(i, source_of[i])
    for i in range(rows):
        for j in range(columns):
            if target_of[j] == i:
                link_if_uncovered(i, j)
    return linked

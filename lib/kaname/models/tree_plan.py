"""Which cached keys each new token attends to, planned on the host for a tree of prefixes.

Each token has a slot in the KV cache. Slots 0 to `prefix_length` hold the prefix that all rows
share. A row's path lists the slots of its later tokens, and the last few of those are the step's
queries. Consecutive queries form a tile, which reads each of its keys once.
"""

from typing import NamedTuple

import numpy as np

from kaname.models.ragged import IntArray, expand_ranges, lengths_to_offsets, pad_to_length

NO_SLOT = -1
KEY_FIELDS = 4  # slot, position, and the first and end index of the queries that see the key


class TreePlan(NamedTuple):
    tile_size: int
    prefix_length: int
    positions: IntArray  # by query
    slots: IntArray  # by query
    key_offsets: IntArray  # by tile, into the rows of `keys`
    keys: IntArray  # [key, KEY_FIELDS]

    def pad(self, query_count: int, scratch_slot: int) -> "TreePlan":
        """Add queries that write to `scratch_slot` and see only the shared prefix."""
        tile_count = -(-query_count // self.tile_size)
        return self._replace(
            positions=pad_to_length(self.positions, query_count, self.prefix_length),
            slots=pad_to_length(self.slots, query_count, scratch_slot),
            key_offsets=pad_to_length(self.key_offsets, tile_count + 1, len(self.keys)),
        )


def plan_tree(
    paths: IntArray, lengths: IntArray, query_counts: IntArray, prefix_length: int, tile_size: int
) -> TreePlan:
    """Plan a step whose queries are the last `query_counts` of the `lengths` slots of each path.

    Any order of rows is correct. Depth-first order lists the fewest keys.
    """
    query_offsets = lengths_to_offsets(query_counts)
    query_count = query_offsets[-1]
    query_rows = np.repeat(np.arange(len(paths)), query_counts)
    depths = expand_ranges(lengths - query_counts, query_counts)

    # A segment is the queries of one row within one tile.
    is_start = np.arange(query_count) % tile_size == 0
    is_start[query_offsets[:-1][query_counts > 0]] = True
    bounds = np.append(np.flatnonzero(is_start), query_count)
    segment_count, segment_lengths = len(bounds) - 1, depths[bounds[1:] - 1] + 1
    slots = paths[query_rows[bounds[:-1]], : segment_lengths.max()]
    is_present = np.arange(slots.shape[1]) < segment_lengths[:, None]
    slots[~is_present] = NO_SLOT

    # A key is listed where it first appears in its column, and seen until the column changes.
    starts_tile = bounds[:-1] % tile_size == 0
    changes = np.ones((segment_count + 1, slots.shape[1]), bool)
    changes[1:-1] = (slots[1:] != slots[:-1]) | starts_tile[1:, None]
    change_rows = np.where(changes, np.arange(segment_count + 1)[:, None], segment_count)
    next_change = np.minimum.accumulate(change_rows[::-1])[::-1][1:]
    is_listed = changes[:-1] & is_present
    segments, key_depths = np.nonzero(is_listed)
    fields = slots[is_listed], key_depths + prefix_length, bounds[segments]
    keys = np.stack([*fields, bounds[next_change[is_listed]]], 1)
    key_offsets = np.searchsorted(segments, np.append(np.flatnonzero(starts_tile), segment_count))
    query_slots = paths[query_rows, depths]
    return TreePlan(
        tile_size, prefix_length, depths + prefix_length, query_slots, key_offsets, keys
    )

"""Word links, in memory, in Arrow and as Pharaoh's `i-j` text."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kaname.arrays import Array, distinct, owners, values, whole

LINE = r"^\s*(\d{1,4}-\d{1,4}(\s+|$))*$"


class Links(NamedTuple):
    """Sentence pair n has the links `start[n] : start[n + 1]`, as positions from 0."""

    start: Array
    source: Array
    target: Array

    def to_arrow(self) -> pa.Array:
        points = pa.StructArray.from_arrays([self.source, self.target], ["source", "target"])
        return pa.ListArray.from_arrays(self.start.astype(np.int32), points)

    @staticmethod
    def of(column: pa.Array | pa.ChunkedArray) -> Links:
        lists = whole(column)
        start = values(lists.offsets)
        source, target = (values(side).copy() for side in lists.flatten().flatten())
        return Links(start - start[0], source, target)

    @staticmethod
    def parse(lines: pa.Array) -> Links:
        """Read lines that match `LINE`."""
        points = pc.ascii_split_whitespace(whole(lines))
        written = values(pc.not_equal(points.values, ""))
        start = np.concatenate(([0], np.cumsum(written)))[values(points.offsets)]
        numbers = values(pc.split_pattern(points.values.filter(written), "-").values.cast("int16"))
        return Links(start.astype(np.int32), numbers[0::2].copy(), numbers[1::2].copy())

    def distinct(self) -> Links:
        """Each link once, in order."""
        sentence = owners(self.start).astype(np.int64)
        packed = distinct(sentence << 32 | self.source.astype(np.int64) << 16 | self.target)
        start = np.searchsorted(packed >> 32, np.arange(len(self.start))).astype(np.int32)
        return Links(start, (packed >> 16).astype(np.int16), packed.astype(np.int16))

    def format(self) -> pa.Array:
        source, target = (pa.array(side).cast(pa.string()) for side in (self.source, self.target))
        points = pc.binary_join_element_wise(source, target, "-")
        return pc.binary_join(pa.ListArray.from_arrays(self.start.astype(np.int32), points), " ")

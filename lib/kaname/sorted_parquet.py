"""Point reads from Parquet parts that are sorted by one column, wherever they are stored."""

import bisect
import threading
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from kaname import storage
from kaname.parquet import open_parquet
from kaname.storage import Part


class _Opened(NamedTuple):
    file: pq.ParquetFile
    column: int


class SortedParquet:
    """The rows of one key never span two parts."""

    def __init__(self, parts: Sequence[Part], first_keys: Sequence[Any], column: str) -> None:
        self._parts, self._first_keys, self._column = parts, first_keys, column
        self._open = lru_cache(256)(self._open_part)
        self._group = lru_cache(64)(self._read_group)
        self._lock = threading.Lock()

    def rows(self, key: Any, most: int | None = None) -> list[dict[str, Any]]:
        """The key's rows, or only the first `most` of them. 0 means all, as None does."""
        most = most or None
        part = bisect.bisect_right(self._first_keys, key) - 1
        if part < 0:
            return []
        with self._lock, storage.explained("read", self._parts[part].url):
            groups = range(self._open(part).file.num_row_groups)
            first = bisect.bisect_left(groups, key, key=lambda n: self._limits(part, n)[1])
            found: list[dict[str, Any]] = []
            for group in groups[first:]:
                if self._limits(part, group)[0] > key or len(found) == most:
                    break
                table = self._group(part, group)
                keys = table[self._column]
                low = bisect.bisect_left(keys, key, key=_plain)
                high = bisect.bisect_right(keys, key, low, key=_plain)
                found += table[low:high][: most and most - len(found)].to_pylist()
            return found

    def _open_part(self, part: int) -> _Opened:
        file = open_parquet(self._parts[part].url)
        return _Opened(file, file.schema.names.index(self._column))

    def _read_group(self, part: int, group: int) -> pa.Table:
        return self._open(part).file.read_row_group(group, use_threads=False)

    def _limits(self, part: int, group: int) -> tuple[Any, Any]:
        file, column = self._open(part)
        chunk = file.metadata.row_group(group).column(column)
        if chunk.num_values == 0:
            return "", ""
        if chunk.statistics and chunk.statistics.has_min_max:
            return chunk.statistics.min, chunk.statistics.max
        # Parquet leaves out the statistics of very long values.
        keys = self._group(part, group)[self._column]
        return keys[0].as_py(), keys[-1].as_py()


def _plain(scalar: pa.Scalar) -> Any:
    return scalar.as_py()

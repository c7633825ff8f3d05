"""Which draws to make next, and how they are grouped into tasks."""

import bisect
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from kaname.models.compute import Compute
from kaname.run.stages import Output
from kaname.sampling.experiment import Cell, Request, Served, Source
from kaname.storage import Part

# The larger a shard, the more prefixes its draws share and the longer it fills a GPU.
CPU_SHARD_DRAWS, GPU_SHARD_DRAWS, SERVED_SHARD_DRAWS = 1000, 8192, 100
MAX_CPU_SHARD_PROMPTS = 128
# A prompt with this share of a shard gets its own, in which all of it is the shared prefix.
MIN_OWN_SHARD_SHARE = 1 / 16
MAX_GROWTH = 4
# A round of this many draws takes a local model little longer than a round of one.
MIN_CPU_ROUND_DRAWS, MIN_GPU_ROUND_DRAWS = 32, 256


def get_shard_size(model: Source, compute: Compute) -> int:
    if isinstance(model, Served):
        return SERVED_SHARD_DRAWS
    return GPU_SHARD_DRAWS if compute.on_gpu else CPU_SHARD_DRAWS


def estimate_round_size(
    cell: Cell, drawn_count: int, accepted_count: int, cell_count: int, compute: Compute
) -> int:
    """The estimate decides only the cost, as draws past the target are dropped."""
    if cell.target is None:
        return cell.draws - drawn_count
    if (missing := cell.target - accepted_count) <= 0:
        return 0
    expected = math.ceil(1.2 * missing * (drawn_count + 1) / (accepted_count + 1))
    minimum = (MIN_GPU_ROUND_DRAWS if compute.on_gpu else MIN_CPU_ROUND_DRAWS) // cell_count
    minimum = 1 if isinstance(cell.model, Served) else minimum
    size = max(min(expected, max(MAX_GROWTH * drawn_count, missing)), minimum)
    return min(size, cell.draws - drawn_count)


def group_requests(
    model: Source, requests: Sequence[Request], compute: Compute
) -> Iterator[list[Request]]:
    size, shard, draw_count = get_shard_size(model, compute), list[Request](), 0
    max_prompts = size if compute.on_gpu else MAX_CPU_SHARD_PROMPTS
    for request in requests:
        if len(request.numbers) >= MIN_OWN_SHARD_SHARE * size and not isinstance(model, Served):
            yield [request]
            continue
        if len(shard) == max_prompts or draw_count + len(request.numbers) > size:
            yield shard
            shard, draw_count = [], 0
        shard.append(request)
        draw_count += len(request.numbers)
    if shard:
        yield shard


class DrawIndex:
    """The ranges of draw numbers that tasks hold, so that no draw is made twice."""

    def __init__(self) -> None:
        self._ranges = defaultdict[tuple[str, int], list[tuple[int, int]]](list)  # sorted
        self._results: dict[tuple[str, int, int], tuple[Part, int]] = {}
        self.metadata: dict[Part, dict[str, Any]] = {}

    def add_outputs(self, outputs: Iterable[Output]) -> None:
        for [part], metadata in outputs:
            self.metadata[part] = metadata
            for key, start, stop, accepted_count in metadata["ranges"]:
                ranges = self._ranges[metadata["model"], key]
                index = bisect.bisect_left(ranges, (start, stop))
                if ranges[index : index + 1] != [(start, stop)]:
                    ranges.insert(index, (start, stop))
                self._results[metadata["model"], key, start] = part, accepted_count

    def cover(self, cell: Cell, numbers: range, max_size: int) -> Iterator[tuple[range, bool]]:
        """Yield ranges that cover `numbers`, and whether each is new. The last may go past it."""
        ranges, start = self._ranges[cell.model.identity, cell.prompt.key], numbers.start
        while start < numbers.stop:
            index = bisect.bisect_left(ranges, (start, 0))
            next_start = ranges[index][0] if index < len(ranges) else numbers.stop
            if is_new := next_start != start:
                ranges.insert(index, (start, min(start + max_size, next_start, numbers.stop)))
            yield range(*ranges[index]), is_new
            start = ranges[index][1]

    def get_result(self, cell: Cell, numbers: range) -> tuple[Part, int]:
        """Return the file that holds a range, and its number of accepted draws."""
        return self._results[cell.model.identity, cell.prompt.key, numbers.start]

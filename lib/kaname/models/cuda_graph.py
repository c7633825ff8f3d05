"""Runs a step function eagerly, or as one CUDA graph for each shape of its inputs."""

import logging
import warnings
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from kaname.models.batching import copy_to_device
from kaname.models.ragged import IntArray, lengths_to_offsets
from kaname.models.verification import UnsupportedModelError, check_close

logger = logging.getLogger(__name__)


class _Graph(NamedTuple):
    graph: torch.cuda.CUDAGraph
    input_buffer: Tensor
    output: Tensor


class StepRunner:
    """Calls `function(*constants, *tensors)` with one host-to-device copy of all its inputs.

    A captured graph is compared with the eager step on its first inputs. If they differ, or the
    step cannot be captured, a warning is logged and all later steps are eager.
    """

    def __init__(
        self,
        name: str,
        device: torch.device,
        dtype: torch.dtype,
        *,
        capture: bool,
        accumulator: Tensor | None = None,
    ) -> None:
        """`accumulator` is a tensor that the step adds to. All its other writes are idempotent."""
        self._name, self._device, self._dtype = name, device, dtype
        self.captures, self._accumulator = capture, accumulator
        self._graphs: dict[Hashable, _Graph] = {}

    def clear_graphs(self) -> None:
        self._graphs.clear()

    def run(
        self,
        function: Callable[..., Tensor],
        constants: tuple[Hashable, ...],
        arrays: Sequence[IntArray],
        last_capacity: int | None = None,
        checked_count: int | None = None,
    ) -> Tensor:
        """Run one step on 1-D arrays. Its result is valid until the next step.

        With `last_capacity`, a graph sees the last array at that length, with an undefined tail.
        Columns of the result past `checked_count` are padding.
        """
        sizes = [len(array) for array in arrays]
        # Even offsets keep every view aligned to 16 bytes, on which Triton specializes.
        offsets = lengths_to_offsets([size + size % 2 for size in sizes]).tolist()
        packed = np.zeros(offsets[-1], np.int64)
        for array, offset in zip(arrays, offsets, strict=False):
            packed[offset : offset + len(array)] = array
        inputs = copy_to_device(packed, self._device)
        if self.captures and last_capacity:
            sizes[-1] = last_capacity

        def call(buffer: Tensor) -> Tensor:
            views = (buffer[start : start + n] for start, n in zip(offsets, sizes, strict=False))
            return function(*constants, *views)

        key = (*constants, *sizes)
        if captured := self._graphs.get(key):
            captured.input_buffer[: len(inputs)] = inputs
            captured.graph.replay()
            return captured.output
        if not self.captures:
            return call(inputs)
        buffer = torch.nn.functional.pad(inputs, (0, max(offsets[-2] + sizes[-1] - len(inputs), 0)))
        restore_state = self._save_state()
        try:
            self._graphs[key] = self._capture(call, buffer, restore_state, checked_count)
            return self._graphs[key].output
        except torch.OutOfMemoryError:
            raise
        except (RuntimeError, UnsupportedModelError) as error:
            logger.warning("The %s runs without a CUDA graph: %.300s", self._name, error)
        self.captures = False
        self.clear_graphs()
        restore_state()
        return call(buffer)

    def _save_state(self) -> Callable[[], None]:
        random_state = torch.cuda.get_rng_state(self._device)
        saved = None if self._accumulator is None else self._accumulator.clone()

        def restore_state() -> None:
            torch.cuda.set_rng_state(random_state, self._device)
            if self._accumulator is not None and saved is not None:
                self._accumulator.copy_(saved)

        return restore_state

    def _capture(
        self,
        call: Callable[[Tensor], Tensor],
        buffer: Tensor,
        restore_state: Callable[[], None],
        checked_count: int | None,
    ) -> _Graph:
        """Run the step eagerly, capture it, and replay it from the same state."""
        # A synchronization inside a capture can leave the CUDA context unusable, so find it first.
        with _forbid_synchronization():
            expected = call(buffer)
        accumulated = None if self._accumulator is None else self._accumulator.clone()
        restore_state()
        graph = torch.cuda.CUDAGraph()
        pool = next((other.graph.pool() for other in self._graphs.values()), None)
        # Other threads tokenize and save checkpoints meanwhile.
        with torch.cuda.graph(graph, pool, capture_error_mode="thread_local"):
            output = call(buffer)
        graph.replay()
        for rows in zip(*map(torch.atleast_2d, (output, expected)), strict=True):
            check_close(rows[0][:checked_count], rows[1][:checked_count], self._dtype)
        if self._accumulator is not None and accumulated is not None:
            check_close(self._accumulator, accumulated, self._dtype)
        return _Graph(graph, buffer, output)


@contextmanager
def _forbid_synchronization() -> Iterator[None]:
    previous = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings(action="ignore"):  # that the mode is a prototype
        torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode(previous)

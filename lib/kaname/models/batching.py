"""The token budget of a batch, and transfers that do not wait for the device."""

import logging
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import torch
from torch import Tensor

from kaname.errors import KanameError

logger = logging.getLogger(__name__)

GPU_TOKENS = 16384
# On a CPU, a batch is fastest while its activations stay in the cache.
MIN_CPU_TOKENS, CPU_ACTIVATIONS = 1536, 1536 * 768


class TokenBudget:
    def __init__(self, model: Any, max_tokens: int | None) -> None:
        default = GPU_TOKENS
        if model.device.type == "cpu":
            width = model.get_input_embeddings().weight.shape[1]
            width = getattr(model.config.get_text_config(), "hidden_size", width)
            default = min(max(CPU_ACTIVATIONS // width, MIN_CPU_TOKENS), GPU_TOKENS)
        self.max_tokens = max_tokens or default

    def run_with_oom_retry[Result](
        self, function: Callable[[], Result], release_memory: Callable[[], None] | None = None
    ) -> Result:
        """Call `function`, halving `max_tokens` after each out-of-memory error."""
        while True:
            try:
                return function()
            except torch.OutOfMemoryError:
                if self.max_tokens == 1:
                    raise KanameError(
                        "One sequence does not fit the GPU. Use --dtype bfloat16, or raise "
                        "--gpus-per-actor."
                    ) from None
            self.max_tokens //= 2
            logger.warning("Out of GPU memory. Retrying with batch_tokens=%d.", self.max_tokens)
            if release_memory:
                release_memory()
            torch.cuda.empty_cache()


def copy_to_device(array: Any, device: torch.device) -> Tensor:
    """Copy through pinned memory, as a copy from pageable memory waits for the GPU."""
    tensor = torch.from_numpy(np.require(array, np.int64, ["C", "W"]))
    return tensor if device.type == "cpu" else tensor.pin_memory().to(device, non_blocking=True)


class HostCopy:
    """A copy of tensors to the host, which runs when the device has computed them."""

    def __init__(self, *tensors: Tensor) -> None:
        self._copies = [tensor.to("cpu", non_blocking=True, copy=True) for tensor in tensors]
        devices = {tensor.device for tensor in tensors if tensor.is_cuda}
        self._events = [torch.cuda.current_stream(device).record_event() for device in devices]

    def wait(self) -> list[np.ndarray]:
        for event in self._events:
            event.synchronize()
        return [copy.numpy() for copy in self._copies]


def prefetch[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item]
) -> Iterator[Result]:
    """Map `function` over `items` in a thread, one result ahead of the caller."""
    with ThreadPoolExecutor(1, "prefetch") as executor:
        previous = None
        for item in items:
            future = executor.submit(function, item)
            if previous:
                yield previous.result()
            previous = future
        if previous:
            yield previous.result()

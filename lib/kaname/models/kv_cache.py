"""Preallocated keys and values, addressed by slot."""

import torch
from torch import Tensor


class KVCache:
    def __init__(self) -> None:
        self.slot_count = 0
        self._layers: dict[int, list[Tensor]] = {}  # keys and values, each [head, slot, feature]

    @property
    def scratch_slot(self) -> int:
        """Written by padding tokens, and never read."""
        return self.slot_count

    @property
    def bytes_per_slot(self) -> int:
        return sum(tensor[:, 0].nbytes for layer in self._layers.values() for tensor in layer)

    def resize(self, slot_count: int) -> None:
        """Discard the contents. Each layer allocates at its next write, on its own device."""
        self.slot_count, self._layers = slot_count, {}

    def update(self, layer_index: int, slots: Tensor, *states: Tensor) -> list[Tensor]:
        """Write new keys and values to `slots`, and return the layer's whole cache."""
        if layer_index not in self._layers:
            with torch.inference_mode(False):
                self._layers[layer_index] = [
                    each.new_empty((len(each), self.slot_count + 1, each.shape[2]))
                    for each in states
                ]
        for cached, new in zip(self._layers[layer_index], states, strict=True):
            cached.index_copy_(1, slots, new)
        return self._layers[layer_index]

"""An encoder over batches of sequences, in the fastest layout that equals its plain pass."""

import itertools
import logging
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from kaname.models.batching import TokenBudget, copy_to_device
from kaname.models.loading import get_first_position
from kaname.models.logits import compute_logits
from kaname.models.packed_attention import PACKED_ATTENTION, PackedBatch
from kaname.models.ragged import IntArray, Ragged, split_by_budget
from kaname.models.verification import UnsupportedModelError, check_close, use_attention

logger = logging.getLogger(__name__)

BatchLayout = Literal["packed", "padded", "equal length"]
MAX_CPU_PADDING = 0.05  # of the token budget; more costs more than another batch
MAX_ATTENTION_PADDING = 2  # times the token budget, where only attention is padded


class EncoderModel:
    def __init__(self, model: Any, pad_token_id: int | None, batch_tokens: int | None) -> None:
        self.model, self.device, self._pad_token_id = model, model.device, pad_token_id or 0
        self.budget = TokenBudget(model, batch_tokens)
        self._first_position = get_first_position(model)
        self.layout: BatchLayout = "packed"
        self._cut_layer, self._use_flash = None, False
        self._select_layout()

    @torch.no_grad()
    def _select_layout(self) -> None:
        """Take the first layout that gives each sequence the result that it has alone."""
        vocabulary_size = len(self.model.get_input_embeddings().weight)
        tokens = np.arange(1, 15) * 37 % (vocabulary_size - 5) + 5
        rows = copy_to_device(tokens[None], self.device).split([9, 5], 1)
        expected = torch.cat([self.model(input_ids=row)[0][0] for row in rows])
        indices = np.array([0, 8, 9, 12, 13])

        def check_layout(dtype: torch.dtype) -> None:
            actual = self.run(Ragged(tokens, np.array([0, 9, 14])), indices)
            check_close(actual, expected[indices], dtype)

        layouts: list[BatchLayout] = ["packed", "padded"]
        for layout, cut_layer in itertools.product(layouts, _list_cut_layers(self.model)):
            self.layout, self._cut_layer = layout, cut_layer
            with suppress(Exception):  # any failure of an unknown architecture has the same remedy
                check_layout(torch.float32)
                break
        else:
            self.layout, self._cut_layer = "equal length", self.model.get_output_embeddings()
        if self.layout != "packed" and self.device.type == "cuda":
            logger.warning("This model runs in %s batches, without CUDA graphs.", self.layout)
        elif self.device.type == "cuda":
            self._use_flash = True
            try:
                with torch.autocast("cuda", torch.bfloat16):
                    check_layout(torch.bfloat16)
            except Exception as error:
                self._use_flash = False
                logger.warning("This model runs without flash attention: %.300s", error)

    def cast_parameters(self, dtype: torch.dtype) -> None:
        """Called after the layout is verified in float32. Buffers such as frequencies stay."""
        for parameter in self.model.parameters():
            parameter.data = parameter.data.to(dtype)

    def split_batches(self, lengths: IntArray) -> Iterator[IntArray]:
        """Yield the rows of each batch, longest first, so that a lack of memory shows at once."""
        order = np.argsort(-lengths, kind="stable")
        start, ordered, max_tokens = 0, lengths[order], self.budget.max_tokens
        while start < len(order):
            slack = MAX_ATTENTION_PADDING if self.layout == "packed" else 1
            batch = ordered[start : start + max(slack * max_tokens // ordered[start], 1)]
            size = next(split_by_budget(batch, max_tokens)).stop
            if self.layout == "equal length":
                size = int(np.count_nonzero(batch == batch[0]))
            elif self.layout == "padded" and self.device.type == "cpu":
                size = next(
                    split_by_budget(batch[0] - batch, int(MAX_CPU_PADDING * max_tokens))
                ).stop
            yield order[start : start + size]
            start += size

    def run(self, sequences: Ragged, indices: IntArray) -> Tensor:
        """Return the model's output at `indices` into the values of one batch."""
        arrays = indices, sequences.values, sequences.offsets
        tensors = (copy_to_device(array, self.device) for array in arrays)
        return self.forward(int(sequences.lengths.max()), *tensors)

    def forward(self, max_length: int, indices: Tensor, tokens: Tensor, offsets: Tensor) -> Tensor:
        batch = PackedBatch(offsets, len(tokens), max_length, self._use_flash)
        if self.layout != "packed":
            padding, is_present, inverse = batch.padding
            mask = is_present.flatten(1)
            padded = torch.where(mask, tokens[padding].view_as(mask), self._pad_token_id)
            inputs = {"input_ids": padded, "attention_mask": mask.long()}
            return compute_logits(self.model, inverse[indices], self._cut_layer, **inputs)
        positions = batch.padding[2] % max_length + self._first_position
        inputs = {"input_ids": tokens[None], "position_ids": positions[None]}
        with use_attention(self.model, PACKED_ATTENTION):
            logits = compute_logits(self.model, indices, self._cut_layer, packed=batch, **inputs)
        if batch.layer_count != self.model.config.num_hidden_layers:
            raise UnsupportedModelError("not all its layers use transformers' attention interface")
        return logits


def _list_cut_layers(model: Any) -> list[Any]:
    """List the layers after which positions may no longer mix, earliest first."""
    layers = [model.get_output_embeddings(), None]
    with suppress(AttributeError, IndexError):
        layers.insert(0, model.base_model.encoder.layer[-1].attention.output)
    return list(dict.fromkeys(layers))

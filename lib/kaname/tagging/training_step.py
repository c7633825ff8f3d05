"""One update of a token classifier, with no host synchronization.

The weights, their gradient and Adam's moments are each one flat float32 tensor, so that clipping
and the update are a few kernels. In bfloat16, the model holds a rounded copy of the weights.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from kaname.models.cuda_graph import StepRunner
from kaname.models.ragged import IntArray, Ragged, pad_to_length
from kaname.models.verification import is_on_one_gpu
from kaname.tagging.tagger import Tagger

IGNORED_LABEL = -100
MAX_GRADIENT_NORM = 1.0
ALIGNMENT = 64  # of each parameter in the flat tensors, as matrix kernels need
# A static batch is padded to a multiple of this share of the largest batch.
TOKEN_BUCKETS, MIN_BUCKET_TOKENS = 16, 256


class _Shard:
    """The parameters on one device."""

    def __init__(self, parameters: Sequence[Any], dtype: torch.dtype) -> None:
        self.parameters = parameters
        self._sizes = [-(-p.numel() // ALIGNMENT) * ALIGNMENT for p in parameters]
        self.master = parameters[0].new_zeros(sum(self._sizes))
        for view, parameter in zip(self._split(self.master), parameters, strict=True):
            view.copy_(parameter.detach())
        self.weights = self.master.to(dtype)
        for view, parameter in zip(self._split(self.weights), parameters, strict=True):
            parameter.data = view
        self.gradient = torch.zeros_like(self.weights)
        self.gradient_views = self._split(self.gradient)
        self.master.grad = self.gradient.float()

    def _split(self, flat: Tensor) -> list[Tensor]:
        chunks = zip(flat.split(self._sizes), self.parameters, strict=True)
        return [chunk[: parameter.numel()].view(parameter.shape) for chunk, parameter in chunks]


class TrainingStep:
    def __init__(self, tagger: Tagger, dtype: torch.dtype) -> None:
        self._encoder, model = tagger.encoder, tagger.model
        parameters = list(model.requires_grad_(True).parameters())
        devices = dict.fromkeys(parameter.device for parameter in parameters)
        self._shards = [_Shard([p for p in parameters if p.device == d], dtype) for d in devices]
        self.master_weights = [shard.master for shard in self._shards]
        self.has_static_shapes = is_on_one_gpu(model) and self._encoder.layout == "packed"
        self.runner = StepRunner(
            "training step",
            model.device,
            dtype,
            capture=self.has_static_shapes,
            accumulator=self._shards[0].gradient,
        )
        self.reset_optimizer()

    def reset_optimizer(self) -> None:
        self.optimizer = torch.optim.AdamW(self.master_weights, weight_decay=0, fused=True)

    def get_master_views(self) -> dict[Any, Tensor]:
        """Return each parameter's float32 weights."""
        return {
            parameter: view
            for shard in self._shards
            for parameter, view in zip(shard.parameters, shard._split(shard.master), strict=True)
        }

    def copy_weights_to_model(self) -> None:
        for shard in self._shards:
            shard.weights.copy_(shard.master)

    def clear_gradient(self) -> None:
        for shard in self._shards:
            shard.gradient.zero_()

    def add_gradient(
        self,
        sequences: Ragged,
        indices: IntArray,
        labels: IntArray,
        word_count: int,
        max_shape: tuple[int, int],
    ) -> Tensor:
        """Add the gradient of the summed loss at `indices` over `word_count`, and return that loss.

        `max_shape` is the batch size and the sequence length.
        """
        tokens, offsets, max_length = *sequences, int(sequences.lengths.max())
        if self.has_static_shapes:
            batch_size, max_length = max_shape
            bucket = max(batch_size * max_length // TOKEN_BUCKETS, MIN_BUCKET_TOKENS)
            size = -(-len(tokens) // bucket) * bucket
            # The padding tokens form further sequences, and the unused sequences are empty.
            filler_ends = np.arange(len(tokens), size, max_length)[1:]
            sequence_count = batch_size + -(-bucket // max_length) + 1
            offsets = pad_to_length(np.append(offsets, filler_ends), sequence_count + 1, size)
            tokens = pad_to_length(tokens, size, tokens[0])
            # Distinct indices keep the backward pass free of atomic adds to one row.
            indices = np.append(indices, np.arange(len(indices), size))
            labels = pad_to_length(labels, size, IGNORED_LABEL)
        arrays = np.array([word_count]), labels, indices, tokens, offsets
        return self.runner.run(self.run_backward, (max_length,), arrays).clone()

    def run_backward(
        self, max_length: int, word_count: Tensor, labels: Tensor, *inputs: Tensor
    ) -> Tensor:
        logits = self._encoder.forward(max_length, *inputs).float()
        loss = torch.nn.functional.cross_entropy(logits, labels, reduction="sum") / word_count[0]
        parameters = [parameter for shard in self._shards for parameter in shard.parameters]
        gradients = torch.autograd.grad(loss, parameters, materialize_grads=True)
        views = [view for shard in self._shards for view in shard.gradient_views]
        torch._foreach_add_(views, [gradient.contiguous() for gradient in gradients])
        return loss.detach()

    def update_weights(self, learning_rate: float) -> None:
        for shard in self._shards:
            shard.master.grad.copy_(shard.gradient)
        torch.nn.utils.clip_grad_norm_(self.master_weights, MAX_GRADIENT_NORM)
        self.optimizer.param_groups[0]["lr"] = learning_rate
        self.optimizer.step()
        self.copy_weights_to_model()

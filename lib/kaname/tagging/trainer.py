"""Fine-tuning as the transformers Trainer does it by default, for less work. It needs no Ray.

The embedding rows that a corpus never uses get no gradient, so Adam leaves them as they are.
They are set aside, and the optimizer does not pass over them at every step.
"""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from kaname.errors import KanameError
from kaname.models import loading, state
from kaname.models.checkpoint import Checkpoint
from kaname.models.compute import Compute
from kaname.models.linear import accelerate
from kaname.tagging.tagger import KIND, TRAINED_LENGTH, Tagger
from kaname.tagging.training_step import TrainingStep
from kaname.tagging.windows import Pieces, Windows

HEADS = ("classifier.", "score.")


class Schedule(NamedTuple):
    epochs: int
    batch_size: int
    learning_rate: float
    seed: Sequence[int]


@dataclass
class _Progress:
    update_count: int
    losses: Tensor  # summed by epoch
    seconds: list[float]


def load_untrained(
    checkpoint: Checkpoint, labels: Sequence[str], layers: int | None, compute: Compute
) -> Tagger:
    """Load in float32, which the optimizer's weights keep at either precision."""
    config = loading.load_config(checkpoint)
    if layers and layers > config.num_hidden_layers:
        raise KanameError(f"{checkpoint.name} has {config.num_hidden_layers} layers, not {layers}.")
    config.num_hidden_layers = layers or config.num_hidden_layers
    if kinds := getattr(config, "layer_types", None):
        config.layer_types = kinds[: config.num_hidden_layers]
    config.id2label, config.label2id = dict(enumerate(labels)), {x: n for n, x in enumerate(labels)}
    options = {"config": config, "ignore_mismatched_sizes": True}
    model = loading.load_model(
        KIND, checkpoint, compute._replace(dtype="float32"), HEADS, **options
    )
    return Tagger(model, loading.load_tokenizer(checkpoint), compute.batch_tokens)


class Trainer:
    def __init__(self, tagger: Tagger, pieces: Pieces, gold: np.ndarray, compute: Compute) -> None:
        self.tagger, self.pieces, self.gold = tagger, pieces, gold.astype(np.int64)
        self._model = tagger.model
        self._set_aside_unused_rows()
        self.step = TrainingStep(tagger, loading.get_weight_dtype(compute))
        accelerate(self._model, training=True)
        self._initial_weights = [weights.clone() for weights in self.step.master_weights]

    def _set_aside_unused_rows(self) -> None:
        table, tagger = self._model.get_input_embeddings(), self.tagger
        padding = [tagger.tokenizer.pad_token_id or 0, table.padding_idx or 0]
        used = np.union1d(self.pieces.ids, [*tagger.before, *tagger.after, *padding])
        self._used, self._all_rows = torch.as_tensor(used), table.weight.detach().cpu()
        every = torch.arange(len(table.weight))
        row_of = torch.searchsorted(self._used, every).to(table.weight.device)
        table.weight = nn.Parameter(table.weight[self._used])
        if table.padding_idx is not None:
            table.padding_idx = int(row_of[table.padding_idx])
        table.register_forward_pre_hook(lambda _, given: row_of[given[0].to(row_of.device)])

    def _load_weights(self, saved_weights: Sequence[Tensor]) -> None:
        for weights, saved in zip(self.step.master_weights, saved_weights, strict=True):
            weights.copy_(saved)
        self.step.copy_weights_to_model()

    def reset(self, seed: Sequence[int]) -> None:
        """Return to the checkpoint's weights, with a new head and a new optimizer."""
        self._load_weights(self._initial_weights)
        self._seed_torch(int(np.random.default_rng(list(seed)).integers(2**63)))
        spread = getattr(self._model.config, "initializer_range", 0.02)
        master_views = self.step.get_master_views()
        for name, parameter in self._model.named_parameters():
            if name.startswith(HEADS):
                nn.init.normal_(master_views[parameter], std=spread * (parameter.ndim > 1))
        self.step.copy_weights_to_model()
        self.step.reset_optimizer()

    def _seed_torch(self, seed: int) -> None:
        """`torch.manual_seed` also visits every other back end, which is too slow for each step."""
        is_gpu = self._model.device.type == "cuda"
        for generator in torch.cuda.default_generators if is_gpu else [torch.default_generator]:
            generator.manual_seed(seed)

    def fit(self, windows: Windows, schedule: Schedule, state_url: str) -> list[dict[str, Any]]:
        """Train from the checkpoint, or from the last saved step. Return a row per epoch."""
        self.reset(schedule.seed)
        progress = self._resume(state_url) or _Progress(
            0, torch.zeros(schedule.epochs, device=self._model.device), [0.0] * schedule.epochs
        )
        step_count = -(-len(windows.start) // schedule.batch_size)
        self._model.train()
        with state.StateWriter(state_url) as writer:
            for epoch in range(progress.update_count // step_count, schedule.epochs):
                self._run_epoch(windows, schedule, epoch, progress, writer)
        return [
            {"loss": loss / step_count, "updates": step_count, "seconds": seconds}
            for loss, seconds in zip(progress.losses.tolist(), progress.seconds, strict=True)
        ]

    def _resume(self, state_url: str) -> _Progress | None:
        """A state from another number of GPUs has other shapes, and its trial starts again."""
        saved, shapes = state.load_state(state_url), [x.shape for x in self.step.master_weights]
        if not saved or [weights.shape for weights in saved["weights"]] != shapes:
            return None
        self._load_weights(saved["weights"])
        self.step.optimizer.load_state_dict(saved["optimizer"])
        losses = saved["losses"].to(self._model.device)
        return _Progress(saved["update_count"], losses, saved["seconds"])

    def _run_epoch(
        self,
        windows: Windows,
        schedule: Schedule,
        epoch: int,
        progress: _Progress,
        writer: state.StateWriter,
    ) -> None:
        started, size = time.perf_counter() - progress.seconds[epoch], schedule.batch_size
        random = np.random.default_rng([*schedule.seed, epoch + 1])
        batches = np.split(
            random.permutation(len(windows.start)), range(size, len(windows.start), size)
        )
        # A seed for each step's dropout lets training resume at any step.
        seeds = random.integers(2**63, size=len(batches)).tolist()
        max_shape = size, int((windows.end - windows.start).max()) + self.tagger.special_token_count
        for index in range(progress.update_count % len(batches), len(batches)):
            progress.losses[epoch] += self.tagger.encoder.budget.run_with_oom_retry(
                partial(self._run_backward, windows.take(batches[index]), seeds[index], max_shape),
                self.step.runner.clear_graphs,
            )
            remaining = 1 - progress.update_count / (schedule.epochs * len(batches))
            self.step.update_weights(schedule.learning_rate * remaining)
            progress.update_count += 1
            # The only wait for the device is at the end of an epoch.
            if index + 1 == len(batches) and not progress.losses[epoch].isfinite():
                raise KanameError("The loss is no longer finite. Lower `learning_rate`.")
            progress.seconds[epoch] = time.perf_counter() - started
            if writer.is_due:
                weights, optimizer = self.step.master_weights, self.step.optimizer.state_dict()
                writer.save({"weights": weights, "optimizer": optimizer} | vars(progress))

    def _run_backward(self, batch: Windows, seed: int, max_shape: tuple[int, int]) -> Tensor:
        """However the batch is split, the gradient is that of the mean loss over all its words."""
        self._seed_torch(seed)
        self.step.clear_gradient()
        word_count, losses = int((batch.last - batch.first).sum()), []
        for rows in self.tagger.split_batches(batch):
            windows = batch.take(rows)
            inputs = *self.tagger.build_batch(self.pieces, windows), self.gold[windows.views()[1]]
            losses.append(self.step.add_gradient(*inputs, word_count, max_shape))
        return torch.stack(losses).sum()

    def finished_model(self, length: int) -> Any:
        """In float32 and with all its embeddings, to be saved. The trainer is of no more use."""
        for parameter, weights in self.step.get_master_views().items():
            parameter.data = weights.clone()
        table = self._model.get_input_embeddings()
        table.weight = nn.Parameter(
            self._all_rows.index_copy(0, self._used, table.weight.detach().cpu())
        )
        setattr(self._model.config, TRAINED_LENGTH, length)
        return self._model

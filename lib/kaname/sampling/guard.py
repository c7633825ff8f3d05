"""GUARD's training (Kim et al. 2025): fine-tuning on accepted draws, then DPG. It needs no Ray.

Both lower the cross-entropy between g and a proposal, a LoRA adapter under the baseline prompt.
"""

import copy
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import peft
import torch

from kaname import storage
from kaname.models import state
from kaname.models.batching import TokenBudget
from kaname.models.checkpoint import Checkpoint
from kaname.models.compute import Compute
from kaname.models.ragged import Ragged, split_by_budget
from kaname.sampling.experiment import Prompt
from kaname.sampling.sampler import Sampler
from kaname.sampling.stages import Tokens

MAX_UPDATE_TOKENS = 2048  # of one backward pass; at 4B weights, a token needs about 10 MB


class Proposal:
    def __init__(
        self, checkpoint: Checkpoint, compute: Compute, prompt: Prompt, rank: int, seed: int
    ) -> None:
        self.sampler, self._prompt = Sampler.load(checkpoint, compute, training=True), prompt
        # Its own budget, so that an update which runs out of memory changes no later draw.
        causal = self.sampler.causal
        self._budget = TokenBudget(
            causal.model, min(-(-causal.budget.max_tokens // 2), MAX_UPDATE_TOKENS)
        )
        torch.manual_seed(seed % 2**64)
        lora = peft.LoraConfig(r=rank, lora_alpha=2 * rank, target_modules="all-linear")
        # The adapters go into the sampler's own model. It stays in eval mode, without dropout.
        self.adapted: Any = peft.get_peft_model(causal.model, lora).eval()
        self._weights = {n: p for n, p in self.adapted.named_parameters() if p.requires_grad}
        self._optimizer = torch.optim.Adam(self._weights.values(), fused=True)
        self._initial_state = copy.deepcopy(self._get_state())
        self._state_url: str | None = None  # that the weights equal; "" after an update

    def _get_state(self) -> dict[str, Any]:
        return {"weights": self._weights, "optimizer": self._optimizer.state_dict()}

    def load_state(self, url: str | None) -> None:
        """Continue from a saved step, or with None from the start. The weights change in place."""
        if url != self._state_url:
            if not (saved := state.load_state(url) if url else self._initial_state):
                raise storage.damaged(str(url))
            self.adapted.load_state_dict(saved["weights"], strict=False)
            self._optimizer.load_state_dict(saved["optimizer"])
            self._state_url = url

    def save_state(self, url: str) -> storage.Part:
        part, self._state_url = state.save_state(url, self._get_state()), url
        return part

    def score_with_baseline(self, sequences: Sequence[Tokens]) -> np.ndarray:
        with self.adapted.disable_adapter():
            return self.score(sequences)

    def score(self, sequences: Sequence[Tokens]) -> np.ndarray:
        return np.array(self.sampler.score(self._prompt, sequences))

    def _update(self, weights: Mapping[Tokens, float], learning_rate: float) -> None:
        """Raise Σ weight × log π."""
        ordered, causal = sorted(weights), self.sampler.causal  # so that neighbors share prefixes
        sequences, [context] = Ragged.from_lists(ordered), self.sampler.encode([self._prompt])

        def accumulate_gradients() -> None:
            self._optimizer.zero_grad()
            for rows in split_by_budget(sequences.lengths, self._budget.max_tokens):
                scores = causal.score(context, sequences.take(rows))
                (-scores @ scores.new_tensor([weights[x] for x in ordered[rows]])).backward()

        self._state_url = ""
        self._budget.run_with_oom_retry(accumulate_gradients, self.sampler.decoder.release_memory)
        torch.nn.utils.clip_grad_norm_(self._weights.values(), 1.0)
        self._optimizer.param_groups[0]["lr"] = learning_rate
        self._optimizer.step()

    def run_sft_epoch(
        self, accepted: Sequence[Tokens], seed: Sequence[int], batch_size: int, learning_rate: float
    ) -> None:
        order = np.random.default_rng(seed).permutation(len(accepted))
        for rows in np.array_split(order, -(-len(order) // batch_size)):
            counts = Counter(accepted[row] for row in rows)
            self._update({x: n / len(rows) for x, n in counts.items()}, learning_rate)

    def run_dpg_step(
        self, draws: Sequence[tuple[Tokens, float, bool]], learning_rate: float
    ) -> None:
        """`draws` are the proposal's own checked draws: tokens, log-probability and acceptance."""
        if not (accepted := [(tokens, logprob) for tokens, logprob, passed in draws if passed]):
            return
        sequences, logprobs = zip(*accepted, strict=True)
        log_weights = self.score_with_baseline(sequences) - np.array(logprobs)
        shares = np.exp(log_weights - np.logaddexp.reduce(log_weights))
        # Taking 1/n from every draw changes no expectation, and removes most of the noise.
        counts = Counter(tokens for tokens, _, _ in draws)
        weights = {sequence: -count / len(draws) for sequence, count in counts.items()}
        for sequence, share in zip(sequences, shares, strict=True):
            weights[sequence] += share
        self._update(weights, learning_rate)

"""Exact sampling from a causal model, and the scoring of token sequences. It needs no Ray."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
import transformers

from kaname.errors import KanameError
from kaname.models import loading
from kaname.models.causal import CausalModel
from kaname.models.checkpoint import Checkpoint
from kaname.models.compute import Compute
from kaname.models.fusion import fuse_rms_norms
from kaname.models.linear import accelerate
from kaname.models.pieces import tokenize_texts
from kaname.models.ragged import Ragged
from kaname.sampling.chat import Chat
from kaname.sampling.decoder import Decoder
from kaname.sampling.detokenizer import Detokenizer
from kaname.sampling.draw_table import DrawTable
from kaname.sampling.experiment import Prompt, Request
from kaname.sampling.generation import generate_draws
from kaname.sampling.judge import Draw, Judge
from kaname.sampling.random_streams import derive_draw_keys
from kaname.sampling.scheduler import Scheduler


class Sampler:
    def __init__(self, model: Any, tokenizer: Any, compute: Compute) -> None:
        self.tokenizer, self.window = tokenizer, loading.window_of(model, tokenizer)
        self.causal = CausalModel(fuse_rms_norms(model), compute.batch_tokens)
        self.decoder = Decoder(self.causal)
        self._chat = Chat(tokenizer, compute.chat_date)
        self._detokenizer = Detokenizer(tokenizer, self.causal.logit_count)
        ends = model.generation_config.eos_token_id
        self._end_tokens = {tokenizer.eos_token_id, *(ends if isinstance(ends, list) else [ends])}
        self._end_tokens -= {None}

    @staticmethod
    def load(checkpoint: Checkpoint, compute: Compute, training: bool = False) -> "Sampler":
        if loading.is_masked(loading.load_config(checkpoint)):
            raise KanameError(f"{checkpoint.name} is a masked model. Sampling needs a causal one.")
        model = loading.load_model(transformers.AutoModelForCausalLM, checkpoint, compute)
        model = accelerate(model, training=training)
        return Sampler(model, loading.load_tokenizer(checkpoint), compute)

    def encode(self, prompts: Sequence[Prompt]) -> list[list[int]]:
        tokenizer = self.tokenizer
        if tokenizer.chat_template:
            return self._chat.encode([prompt.messages for prompt in prompts])
        texts = ["\n\n".join(message["content"] for message in p.messages) for p in prompts]
        # A tokenizer may also append an end token, after which the model would start a new text.
        leading, _ = loading.frame_of(tokenizer)
        start = tokenizer.eos_token_id if tokenizer.bos_token_id is None else tokenizer.bos_token_id
        encoded = tokenize_texts(tokenizer, texts, split_special_tokens=False)
        return [leading + ids or [start] for ids in encoded]

    @torch.no_grad()
    def score(self, prompt: Prompt, sequences: Sequence[Sequence[int]]) -> list[float]:
        [context], ragged = self.encode([prompt]), Ragged.from_lists(sequences)
        return self.causal.budget.run_with_oom_retry(
            lambda: self.causal.score(context, ragged).tolist(), self.decoder.release_memory
        )

    @torch.no_grad()
    def draw(self, requests: Sequence[Request], seed: int, judge: Judge) -> list[Draw]:
        prompts = Ragged.from_lists(self.encode([request.prompt for request in requests]))
        longest, max_new_tokens = int(prompts.lengths.argmax()), judge.rules.max_new_tokens
        if (length := prompts.lengths[longest] + max_new_tokens) > self.window:
            raise KanameError(
                f"The prompt {requests[longest].prompt.name[:40]!r} has "
                f"{prompts.lengths[longest]:,} tokens. With {max_new_tokens} new ones, that is "
                f"more than the model's {self.window:,}."
            )
        keys = derive_draw_keys(requests, seed)
        prompt_indices = np.repeat(np.arange(len(requests)), [len(r.numbers) for r in requests])

        def draw_all() -> list[Draw]:
            table = DrawTable(keys, judge, self._detokenizer, self._end_tokens)
            if self.causal.supports_tree(length):
                Scheduler(self.decoder, table, prompts, prompt_indices).run()
            else:
                generate_draws(self.causal, table, prompts, prompt_indices)
            return table.get_draws()

        return self.causal.budget.run_with_oom_retry(draw_all, self.decoder.release_memory)

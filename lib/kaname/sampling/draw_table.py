"""The tokens, text and ending of each draw of a shard, as the model extends them."""

from collections.abc import Collection

import numpy as np

from kaname.models.ragged import IntArray
from kaname.sampling.detokenizer import Detokenizer
from kaname.sampling.judge import Draw, Judge
from kaname.sampling.random_streams import generate_bits


class DrawTable:
    def __init__(
        self, keys: IntArray, judge: Judge, detokenizer: Detokenizer, end_tokens: Collection[int]
    ) -> None:
        self._keys, self._judge, self._detokenizer = keys, judge, detokenizer
        self._end_tokens = np.array(list(end_tokens))
        self.max_new_tokens = judge.rules.max_new_tokens
        self._tokens = np.zeros((len(keys), self.max_new_tokens), np.int64)
        self.token_counts = np.zeros(len(keys), np.int64)
        self._logprobs, self._texts = np.zeros(len(keys)), np.full(len(keys), "", object)
        self._finished: dict[int, Draw] = {}

    def get_token_keys(self, draws: IntArray) -> IntArray:
        """Return the random key of each draw's next token."""
        return generate_bits(self._keys[draws], self.token_counts[draws])

    def append(
        self, draws: IntArray, is_leader: np.ndarray, tokens: IntArray, logprobs: np.ndarray
    ) -> np.ndarray:
        """Add a token to each of `draws`, and return which of them go on.

        A draw that is no leader has the same prompt and tokens as the one before it.
        """
        self._tokens[draws, self.token_counts[draws]] = tokens
        self.token_counts[draws] += 1
        self._logprobs[draws] += logprobs
        leaders, groups = draws[is_leader], np.cumsum(is_leader) - 1
        ended, texts = np.isin(tokens[is_leader], self._end_tokens), self._texts[leaders]
        counts = self.token_counts[leaders]
        texts[~ended] = self._detokenizer.extend(
            texts[~ended], self._tokens, leaders[~ended], counts[~ended]
        )
        self._texts[draws] = texts[groups]
        capped = counts == self.max_new_tokens
        endings = self._judge.find_endings(texts.tolist(), ended.tolist(), capped.tolist())
        self._judge.checker.submit(text for text, verdict in endings.values() if not verdict)

        is_running = np.ones(len(leaders), bool)
        is_running[list(endings)] = False
        is_running = is_running[groups]
        for draw, group in zip(*(x[~is_running].tolist() for x in (draws, groups)), strict=True):
            token_ids = tuple(self._tokens[draw, : counts[group]].tolist())
            self._finished[draw] = Draw(endings[group], token_ids, float(self._logprobs[draw]))
        return is_running

    def get_draws(self) -> list[Draw]:
        return [self._finished[draw] for draw in range(len(self._keys))]

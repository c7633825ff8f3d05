"""Links where two pieces are among each other's nearest (Dou and Neubig 2021, with no training)."""

import itertools
from collections.abc import Sequence

import numpy as np
import torch
import transformers
from torch import Tensor

from kaname.errors import KanameError
from kaname.models import loading
from kaname.models.checkpoint import Checkpoint
from kaname.models.compute import Compute
from kaname.models.encoder import EncoderModel
from kaname.models.linear import accelerate
from kaname.models.pieces import pieces_of_words
from kaname.models.ragged import Ragged, expand_ranges
from kaname.paraphrase.align.links import Links

LEAST_PROBABILITY = 1e-3
PAIRS_AT_ONCE = 512


class SimilarityAligner:
    def __init__(self, checkpoint: Checkpoint, layer: int | None, compute: Compute) -> None:
        config = loading.load_config(checkpoint)
        layers = config.num_hidden_layers
        if layer is not None and layer > layers:
            raise KanameError(f"{checkpoint.name} has {layers} layers, so no layer {layer}.")
        # The layers above the one that is read are never loaded.
        config.num_hidden_layers = round(layers * 2 / 3) if layer is None else layer
        self.tokenizer = loading.load_tokenizer(checkpoint)
        full_precision = compute._replace(dtype="float32")
        model = loading.load_model(
            transformers.AutoModel, checkpoint, full_precision, ("pooler",), config=config
        )
        self.encoder = EncoderModel(model, self.tokenizer.pad_token_id, compute.batch_tokens)
        self.encoder.cast_parameters(loading.get_weight_dtype(compute))
        accelerate(model)
        self.before, self.after = loading.frame_of(self.tokenizer)
        window = loading.window_of(model, self.tokenizer)
        self.room = window - len(self.before) - len(self.after)

    def link(self, sources: Sequence[str], targets: Sequence[str]) -> Links:
        points = []
        for first in range(0, len(sources), PAIRS_AT_ONCE):
            taken = slice(first, first + PAIRS_AT_ONCE)
            points += self._points([text.split(" ") for text in (*sources[taken], *targets[taken])])
        start = np.cumsum([0, *map(len, points)], dtype=np.int32)
        source, target = np.concatenate([np.zeros((0, 2), int), *points]).astype(np.int16).T
        return Links(start, source.copy(), target.copy())

    @torch.inference_mode()
    def _points(self, sentences: list[list[str]]) -> list[np.ndarray]:
        """The first half of the sentences are the sources of the second."""
        pieces = pieces_of_words(self.tokenizer, list(itertools.chain(*sentences)))
        ids = [[piece for word in words for piece in pieces[word]] for words in sentences]
        states = self.encoder.budget.run_with_oom_retry(lambda: self._encode(ids))
        owners = [np.repeat(range(len(ws)), [len(pieces[w]) for w in ws]) for ws in sentences]
        points, half = [], len(sentences) // 2
        for source, target in zip(range(half), range(half, 2 * half), strict=True):
            similarity = states[source] @ states[target].T
            mutual = torch.minimum(similarity.softmax(0), similarity.softmax(1))
            i, j = (mutual > LEAST_PROBABILITY).nonzero().numpy().T
            points.append(np.unique(np.c_[owners[source][i], owners[target][j]], axis=0))
        return points

    def _encode(self, sentences: list[list[int]]) -> list[Tensor]:
        """A vector for every piece. A sentence longer than the window is read in parts."""
        parts = [ids[n : n + self.room] for ids in sentences for n in range(0, len(ids), self.room)]
        framed = Ragged.from_lists(parts).surround(self.before, self.after)
        states: dict[int, Tensor] = {}
        for rows in self.encoder.split_batches(framed.lengths):
            batch, lengths = framed.take(rows), np.array([len(parts[row]) for row in rows])
            encoded = self.encoder.run(
                batch, expand_ranges(batch.starts + len(self.before), lengths)
            )
            states.update(zip(rows, encoded.float().cpu().split(lengths.tolist()), strict=True))
        joined = torch.cat([states[n] for n in range(len(parts))])
        return list(joined.split([len(ids) for ids in sentences]))

"""A token classifier over windows. It needs no Ray."""

from typing import Any

import numpy as np
import torch
import transformers

from kaname.errors import KanameError
from kaname.models import loading
from kaname.models.batching import HostCopy
from kaname.models.checkpoint import Checkpoint
from kaname.models.compute import Compute
from kaname.models.encoder import EncoderModel
from kaname.models.linear import accelerate
from kaname.models.ragged import IntArray, Ragged
from kaname.tagging.windows import Pieces, Windows

TRAINED_LENGTH, USUAL_LENGTH = "kaname_length", 512
KIND = transformers.AutoModelForTokenClassification


class Tagger:
    def __init__(self, model: Any, tokenizer: Any, batch_tokens: int | None) -> None:
        """`model` is in float32."""
        self.model, self.tokenizer = model, tokenizer
        self.encoder = EncoderModel(model, tokenizer.pad_token_id, batch_tokens)
        self.before, self.after = loading.frame_of(tokenizer)

    @staticmethod
    def load(checkpoint: Checkpoint, compute: Compute) -> "Tagger":
        model = loading.load_model(KIND, checkpoint, compute._replace(dtype="float32"))
        tagger = Tagger(model, loading.load_tokenizer(checkpoint), compute.batch_tokens)
        tagger.encoder.cast_parameters(loading.get_weight_dtype(compute))
        accelerate(model)
        return tagger

    @property
    def labels(self) -> list[str]:
        return [self.model.config.id2label[n] for n in range(self.model.config.num_labels)]

    @property
    def special_token_count(self) -> int:
        return len(self.before) + len(self.after)

    def room(self, length: int | None) -> int:
        """For the text's own pieces. The default length is the one that the model learnt at."""
        most = loading.window_of(self.model, self.tokenizer)
        length = length or getattr(self.model.config, TRAINED_LENGTH, min(most, USUAL_LENGTH))
        if length > most:
            raise KanameError(
                f"The model takes {most} pieces at most, so the length cannot be {length}."
            )
        return length - self.special_token_count

    def split_batches(self, windows: Windows) -> list[IntArray]:
        lengths = windows.end - windows.start + self.special_token_count
        return list(self.encoder.split_batches(lengths))

    def build_batch(self, pieces: Pieces, windows: Windows) -> tuple[Ragged, IntArray]:
        """Return the windows' tokens, and the index in them of each view's first piece."""
        lengths = windows.end - windows.start
        sequences = Ragged.from_ranges(pieces.ids, windows.start, lengths)
        sequences = sequences.surround(self.before, self.after)
        window, word = windows.views()
        shifts = sequences.starts + len(self.before) - windows.start
        return sequences, pieces.words[word] + shifts[window]

    @torch.no_grad()
    def classify(self, pieces: Pieces, windows: Windows) -> tuple[np.ndarray, np.ndarray]:
        """The label of each view, and its probability."""
        self.model.eval()
        sizes = windows.last - windows.first
        results = windows._replace(first=np.cumsum(sizes) - sizes, last=np.cumsum(sizes))

        def start_batches() -> list[tuple[IntArray, HostCopy]]:
            copies = []
            for rows in self.split_batches(windows):
                logits = self.encoder.run(*self.build_batch(pieces, windows.take(rows)))
                copies.append((rows, HostCopy(*logits.softmax(-1, torch.float32).max(-1))))
            return copies

        labels, confidences = np.zeros(sizes.sum(), np.int32), np.zeros(sizes.sum(), np.float32)
        for rows, copy in self.encoder.budget.run_with_oom_retry(start_batches):
            _, indices = results.take(rows).views()
            confidences[indices], labels[indices] = copy.wait()
        return labels, confidences

    def tag(
        self, pieces: Pieces, length: int | None, overlap: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """The label of each word, and its probability."""
        documents = range(len(pieces.documents) - 1)
        windows = pieces.windows(documents, self.room(length), overlap, edges=False)
        # A word's best window never lies before that of an earlier word.
        best = windows.views()[0][pieces.best_views(windows)]
        bounds = np.searchsorted(best, np.arange(len(windows.start) + 1))
        windows = windows._replace(first=bounds[:-1], last=bounds[1:])
        return self.classify(pieces, windows.take(windows.first < windows.last))

"""How much context a tagger uses, found by cutting one side at a time around a sample of words."""

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from kaname.statistics import percentiles, resampled_totals
from kaname.tagging import scores
from kaname.tagging.windows import Pieces, Windows

if TYPE_CHECKING:
    from kaname.tagging.tagger import Tagger

SIDES = ("left", "right")
SIZES = (0, 1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128, 192, 256, 384, 512, 1024, 2048)
LABELLED_SHARE = 0.75
DEFAULT_WORD_COUNT = 1000
# A token costs a third as much to classify as to train on, so this is under a quarter of training.
MAX_TOKENS_PER_TRAINED_TOKEN = 0.6
NEGLIGIBLE = 0.01


def sample(words: np.ndarray, labelled: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Mostly words that have or were given a label, each with the number that it stands for."""
    random, chosen, weights = np.random.default_rng(0), [], []
    for stratum, share in (
        (words[labelled], LABELLED_SHARE),
        (words[~labelled], 1 - LABELLED_SHARE),
    ):
        size = min(int(np.ceil(count * share)), len(stratum))
        chosen.append(random.choice(stratum, size, replace=False))
        weights.append(np.full(size, len(stratum) / max(size, 1)))
    return np.concatenate(chosen), np.concatenate(weights)


def _list_sizes(room: int) -> list[int]:
    half = (room - 1) // 2
    return [*(size for size in SIZES if size < half), half]


def get_default_word_count(train_windows: Windows, epochs: int, room: int, folds: int) -> int:
    """Return the sample of one trial, which is smaller where it would cost too much."""
    sizes, lengths = np.array(_list_sizes(room)), train_windows.end - train_windows.start
    tokens_per_word = len(SIDES) * np.minimum(sizes + sizes[-1] + 2, lengths.max()).sum()
    affordable = int(MAX_TOKENS_PER_TRAINED_TOKEN * epochs * lengths.sum() / tokens_per_word)
    return min(max(affordable, 1), math.ceil(DEFAULT_WORD_COUNT / folds))


def cut_around(
    tagger: "Tagger", pieces: Pieces, words: np.ndarray, weights: np.ndarray, room: int
) -> pa.Table:
    """The label of each word at each size of each side. The other side has half the window."""
    half = (sizes := _list_sizes(room))[-1]
    n, side, size = (grid.ravel() for grid in np.meshgrid(np.arange(len(words)), [0, 1], sizes))
    word = words[n]
    low, high = pieces.bounds(word)
    start = np.maximum(pieces.words[word] - np.where(side == 0, size, half), low)
    end = pieces.words[word + 1] + np.where(side == 1, size, half)
    end = np.minimum(np.minimum(end, high), pieces.words[word] + room - half)
    distinct, row = np.unique([start, end, word, word + 1], axis=1, return_inverse=True)
    labels, _ = tagger.classify(pieces, Windows(*distinct))
    return pa.table(
        {
            "word": word,
            "weight": weights[n],
            "side": side,
            "size": size,
            "predicted": labels[row.ravel()],
        }
    )


def curves(cuts: pa.Table, gold: np.ndarray, pieces: Pieces) -> Iterator[dict[str, Any]]:
    """F1 over the labelled words for each side and size, and what it loses against the most."""
    word, weight, side, size, predicted = (column.to_numpy() for column in cuts.columns)
    sizes, step = np.unique(size, return_inverse=True)
    _, document = np.unique(pieces.document_of(word), return_inverse=True)
    hit = (predicted == gold[word]) & (predicted > 0)
    marks = np.stack([hit, predicted > 0, gold[word] > 0], -1)
    counts = np.zeros((document.max() + 1, len(SIDES), len(sizes), 3))
    np.add.at(counts, (document, side, step), marks * weight[:, None])
    f1, samples = scores.prf(counts.sum(0))[..., 2], scores.prf(resampled_totals(counts))[..., 2]
    for s, name in enumerate(SIDES):
        for n, pieces_kept in enumerate(sizes.tolist()):
            yield {
                "side": name,
                "pieces": pieces_kept,
                "F1": float(f1[s, n]),
                "F1 95%": percentiles(samples[:, s, n]),
                "loss": float(f1[s, -1] - f1[s, n]),
                "loss 95%": percentiles(samples[:, s, -1] - samples[:, s, n]),
            }


def levels_off(curves: list[dict[str, Any]], side: str) -> int:
    """The size after the last one that clearly loses something."""
    curve = [row for row in curves if row["side"] == side]
    loses = [row["loss"] > NEGLIGIBLE and row["loss 95%"][0] > 0 for row in curve]
    return curve[np.flatnonzero(loses).max(initial=-1) + 1]["pieces"]

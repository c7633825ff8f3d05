"""Precision, recall and F1 over spans, as seqeval counts them in its default mode."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from kaname.tagging.document import NONE
from kaname.tagging.labels import ParsedLabel, parse_labels

if TYPE_CHECKING:
    from kaname.tagging.settings import SchemeName

Indices = Sequence[int] | np.ndarray


class Spans(NamedTuple):
    first: np.ndarray
    last: np.ndarray  # one past it
    kind: np.ndarray


class Scheme:
    """How labels form spans: by their markers (`auto`), by runs (`io`) or by word (`plain`)."""

    def __init__(self, labels: Sequence[str], name: "SchemeName" = "auto") -> None:
        self.labels, self.name = list(labels), name
        self._parsed = {} if name == "plain" else parse_labels(labels)
        parsed = [self._parsed.get(label, ParsedLabel("", label)) for label in labels]
        self.kinds = sorted({label.kind for label in parsed} - {NONE})
        kind_indices = {kind: index for index, kind in enumerate(self.kinds)}
        self.kind = np.array([kind_indices.get(label.kind, -1) for label in parsed])
        markers = ["I" if name == "io" else label.marker or "S" for label in parsed]
        self._opens, self._closes = (np.isin(markers, list(m)) for m in ("BSUW", "ELSUW"))

    @staticmethod
    def of(labels: Iterable[str], name: "SchemeName" = "auto") -> "Scheme":
        """Label 0 is none."""
        return Scheme([NONE, *sorted(set(labels) - {NONE})], name)

    def describe_scoring(self) -> str:
        """The scheme and the evaluation mode, without which an F1 is not comparable."""
        markers = {label.marker for label in self._parsed.values()}
        if self.name == "io":
            return "Scheme: IO. Mode: exact spans, where adjacent words of one type are a span."
        if not any(markers):
            return (
                "Scheme: plain labels. Mode: word-level "
                "(--scheme io scores adjacent words with one label as a span)."
            )
        name = "BILOU" if markers & set("LU") else "BIOES" if markers & set("ES") else "BIO"
        notations = " and ".join(sorted({label.notation for label in self._parsed.values()} - {""}))
        plain_labels = ", with plain labels as one-word spans" * ("" in markers)
        return (
            f"Scheme: {name} {notations}{plain_labels}. "
            "Mode: exact spans, lenient as in conlleval (I can start a span)."
        )

    def ids(self, labels: Iterable[str]) -> np.ndarray:
        number = {label: n for n, label in enumerate(self.labels)}
        return np.array([number[label] for label in labels], np.int32)

    def spans(self, ids: np.ndarray, sequence_starts: Indices) -> Spans:
        kind, edge = self.kind[ids], np.append(self._opens[ids], True)
        edge[1:-1] |= self._closes[ids[:-1]] | (kind[1:] != kind[:-1])
        edge[sequence_starts] = True
        edges = np.flatnonzero(edge)
        labelled = kind[edges[:-1]] >= 0
        return Spans(edges[:-1][labelled], edges[1:][labelled], kind[edges[:-1]][labelled])

    def counts(
        self,
        gold: np.ndarray,
        predicted: np.ndarray,
        starts: np.ndarray,
        gold_sentence_starts: Indices = (),
        predicted_sentence_starts: Indices = (),
    ) -> np.ndarray:
        """[sequence, kind, (hits, predicted, gold)]. No span crosses a sequence or a sentence."""
        wanted = self.spans(gold, np.append(starts, gold_sentence_starts).astype(int))
        given = self.spans(predicted, np.append(starts, predicted_sentence_starts).astype(int))
        _, a, b = np.intersect1d(wanted.first, given.first, True, return_indices=True)
        hit = a[(wanted.last[a] == given.last[b]) & (wanted.kind[a] == given.kind[b])]
        counts = np.zeros((len(starts), len(self.kinds), 3))
        for n, spans in enumerate((Spans(*(each[hit] for each in wanted)), given, wanted)):
            sequence = np.searchsorted(starts, spans.first, "right") - 1
            np.add.at(counts[..., n], (sequence, spans.kind), 1)
        return counts


def prf(counts: np.ndarray) -> np.ndarray:
    """Along the last axis. What is undefined is 0, as in seqeval."""
    hits, predicted, gold = np.moveaxis(counts, -1, 0)
    totals = np.stack([predicted, gold, (predicted + gold) / 2], -1)
    return hits[..., None] / np.where(totals > 0, totals, 1)


def weighted(counts: np.ndarray) -> np.ndarray:
    """P, R and F1 averaged over the kinds, by their gold spans."""
    support = counts[..., 2:]
    return (prf(counts) * support).sum(-2) / np.maximum(support.sum(-2), 1e-9)


def measures(values: np.ndarray) -> dict[str, Any]:
    return dict(zip(("P", "R", "F1"), values.tolist(), strict=True))

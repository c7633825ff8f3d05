"""Annotators against a curator, on the texts that they share."""

import unicodedata
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from kaname.errors import KanameError
from kaname.report.page import Section, Table
from kaname.report.stage import Report
from kaname.statistics import compute_percentile_interval, resampled_totals
from kaname.tagging import scores
from kaname.tagging.document import Document
from kaname.tagging.formats import format_notes, read_corpus
from kaname.tagging.scores import Scheme

if TYPE_CHECKING:
    from kaname.tagging.settings import CorpusSettings


def _match_documents(curated: Sequence[Document], documents: Sequence[Document]) -> dict[int, int]:
    """Map indices of `documents` to those of `curated`. Copies of a text are matched in order.

    Documents are matched by their words, as annotation tools name files after the annotator.
    """

    def get_key(document: Document) -> tuple[str, ...]:
        return tuple(unicodedata.normalize("NFC", word) for word in document.words)

    copies, match_counts, matches = defaultdict(list), Counter[tuple[str, ...]](), {}
    for index, document in enumerate(curated):
        copies[get_key(document)].append(index)
    for index, key in enumerate(map(get_key, documents)):
        if key in copies:
            matches[index] = copies[key][match_counts[key] % len(copies[key])]
            match_counts[key] += 1
    return matches


def _count_spans(
    scheme: Scheme, gold: Sequence[Document], annotated: Sequence[Document]
) -> np.ndarray:
    starts, sides = np.cumsum([0, *(len(d.words) for d in gold[:-1])]), (gold, annotated)
    gold_ids, annotated_ids = (scheme.ids(x for d in side for x in d.labels) for side in sides)
    sentence_starts = (
        np.concatenate([start + d.sentences for start, d in zip(starts, side, strict=True)])
        for side in sides
    )
    return scheme.counts(gold_ids, annotated_ids, starts, *sentence_starts)


def describe(
    curator_urls: Sequence[str],
    annotator_urls: Mapping[str, Sequence[str]],
    settings: "CorpusSettings",
) -> Report:
    adjustments = Counter[str]()
    curated = read_corpus(curator_urls, settings, adjustments)
    annotators = {n: read_corpus(urls, settings, adjustments) for n, urls in annotator_urls.items()}
    every = [*curated, *(document for own in annotators.values() for document in own)]
    scheme = Scheme.of((label for document in every for label in document.labels), settings.scheme)
    people, totals = [], []
    for name, documents in annotators.items():
        if not (matches := _match_documents(curated, documents)):
            raise KanameError(
                f"{name} has no document with the same words as one of the curator's."
            )
        counts = _count_spans(
            scheme, [curated[n] for n in matches.values()], [documents[n] for n in matches]
        )
        totals.append(counts.sum(0))
        uncurated_count = len(documents) - len(matches)
        unannotated_count = len(curated) - len(set(matches.values()))
        adjustments["Annotators' documents left out, as the curator has none with their words"] += (
            uncurated_count
        )
        adjustments[f"Curated documents left out for {name}, which lacks them"] += unannotated_count
        people.append(
            {"annotator": name, "documents": len(matches)}
            | {"not curated": uncurated_count, "not annotated": unannotated_count}
            | scores.measures(scores.weighted(totals[-1]))
            | {
                "F1 95%": compute_percentile_interval(
                    scores.weighted(resampled_totals(counts))[:, 2]
                )
            }
        )
    stacked = np.array(totals)
    labels = [
        {"label": kind, "annotators": int(met.sum())}
        | scores.measures(scores.prf(stacked[met, n]).mean(0))
        for n, kind in enumerate(scheme.kinds)
        if (met := stacked[:, n].any(-1)).any()
    ]
    mean = scores.measures(scores.weighted(stacked).mean(0))
    labels.append({"label": "weighted", "annotators": len(people)} | mean)
    sections = [
        Section("By annotator", "Weighted over labels, with the curator as gold.", [Table(people)]),
        Section("By label", "The mean over the annotators who met or gave it.", [Table(labels)]),
    ]
    summary = f"Mean F1 against the curator: {mean['F1']:.3f}. {scheme.describe_scoring()}"
    return Report("Annotators", " ".join([summary, *format_notes(adjustments)]), sections)

"""The first stages of training: a corpus read, dealt into folds and tokenised, once."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kaname.errors import KanameError
from kaname.files import File
from kaname.models.checkpoint import Checkpoint, reachable
from kaname.parquet import read_parquet, write_parquet
from kaname.run.stages import Output, Workplace
from kaname.storage import Part
from kaname.tagging.document import Document
from kaname.tagging.formats import format_notes, read_corpus
from kaname.tagging.scores import Scheme
from kaname.tagging.windows import Pieces, tokenised

if TYPE_CHECKING:
    from kaname.tagging.settings import ReaderSettings, SchemeName


class Corpus(NamedTuple):
    names: list[str]
    folds: np.ndarray  # by document
    gold: np.ndarray  # by word
    pieces: Pieces
    scheme: Scheme
    is_sentence_start: np.ndarray  # by word

    @staticmethod
    def of(part: Part, labels: Sequence[str], scheme_name: "SchemeName" = "auto") -> "Corpus":
        table = read_parquet(part, ["name", "fold", "labels", "pieces", "sentences"])
        gold, pieces = pc.list_flatten(table["labels"]).to_numpy(), Pieces.of(table["pieces"])
        offsets = pieces.documents[pc.list_parent_indices(table["sentences"]).to_numpy()]
        is_sentence_start = np.zeros(len(gold), bool)
        is_sentence_start[offsets + pc.list_flatten(table["sentences"]).to_numpy()] = True
        names, folds = table["name"].to_pylist(), table["fold"].to_numpy()
        return Corpus(names, folds, gold, pieces, Scheme(labels, scheme_name), is_sentence_start)


def deal(documents: Sequence[Document], folds: int, seed: int) -> np.ndarray:
    """Folds of about equal words. Copies of a text go together, or one would give another away."""
    copies = defaultdict(list)
    for n, document in enumerate(documents):
        copies[tuple(document.words)].append(n)
    if len(copies) < folds:
        fewer = f"Use --folds {len(copies)}; or mark" if len(copies) > 1 else "Mark"
        raise KanameError(
            f"{folds} folds need as many documents, and the corpus has {len(copies)}. {fewer} "
            "documents with `# newdoc` or `-DOCSTART-` lines, give a file for each, or cut the "
            "text up with --set document_sentences=50."
        )
    groups, dealt = list(copies.values()), np.zeros(len(documents), np.int64)
    loads = [(0, fold) for fold in range(folds)]
    for n in np.random.default_rng(seed).permutation(len(groups)):
        load, fold = loads[0]
        dealt[groups[n]] = fold
        heapq.heapreplace(loads, (load + sum(len(documents[d].words) for d in groups[n]), fold))
    return dealt


def read(
    files: Sequence[File], settings: "ReaderSettings", folds: int, seed: int, place: Workplace
) -> Output:
    adjustments = Counter[str]()
    documents = read_corpus([file.url for file in files], settings, adjustments)
    scheme = Scheme.of(label for document in documents for label in document.labels)
    words = pa.array([document.words for document in documents])
    gold = scheme.ids(label for document in documents for label in document.labels)
    columns = {
        "name": [d.name for d in documents],
        "fold": deal(documents, folds, seed),
        "words": words,
        "sentences": [document.sentences for document in documents],
    }
    table = pa.table(columns | {"labels": pa.ListArray.from_arrays(words.offsets, gold)})
    facts = {"labels": scheme.labels, "documents": len(documents), "words": len(gold)}
    facts["notes"] = format_notes(adjustments)
    return Output([write_parquet(f"{place.folder}/corpus.parquet", table)], facts)


def tokenise(model: Checkpoint, place: Workplace, corpus: Output) -> Output:
    with reachable([model], place) as [sent]:
        parts = place.workers.map(partial(_tokenise, sent, place.folder), corpus.parts, "tokenise")
    return Output(parts, corpus.facts)


def _tokenise(model: Checkpoint, folder: str, part: Part) -> Part:
    from kaname.models.loading import load_tokenizer

    table = read_parquet(part)
    pieces = tokenised(load_tokenizer(model), table["words"].combine_chunks())
    return write_parquet(f"{folder}/{part.name}", table.append_column("pieces", pieces))

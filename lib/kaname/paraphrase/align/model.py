"""A trained aligner in storage: its counts by key, in Parquet parts that a JSON file lists."""

import json
import posixpath
import re
from functools import partial
from typing import Literal, NamedTuple

import numpy as np
import pyarrow as pa

from kaname import storage
from kaname.arrays import Array, values
from kaname.errors import KanameError
from kaname.exchange import Route
from kaname.paraphrase.align.bitext import Bitext, Pairs, list_pairs
from kaname.paraphrase.align.counts import Counts, row_keys
from kaname.paraphrase.align.hmm import Hmm
from kaname.paraphrase.align.ibm import Ibm2
from kaname.paraphrase.align.links import Links
from kaname.paraphrase.align.train import Aligner, Sentences, Training, encode
from kaname.parquet import read_parquet, write_parquet
from kaname.storage import Part
from kaname.workers import Workers

Method = Literal["hmm", "ibm2"]
FORMAT = 1
INDEX = "model.json"
MIN_COVERAGE, MIN_CHECKED_TOKENS = 0.2, 500
PART_NAME = re.compile(r"counts-[0-9a-f]{8}-\d{5}\.parquet")


def aligner_for(method: Method, threshold: float) -> Aligner:
    return Hmm(threshold) if method == "hmm" else Ibm2()


class Coverage(NamedTuple):
    """For each side's tokens, whether the model knows them on that side, and on the other."""

    in_own_role: list[Array]
    in_opposite_role: list[Array]

    @property
    def is_swapped(self) -> bool:
        own, opposite = map(np.concatenate, self)
        # Punctuation and names occur on both sides, so they are no evidence.
        return bool((opposite & ~own).sum() > 2 * (own & ~opposite).sum())


class Model(NamedTuple):
    method: Method
    parts: list[Part]

    @staticmethod
    def load(url: str) -> Model:
        if not is_saved(url):
            raise KanameError(f"{url} holds no saved alignment model.")
        index = json.loads(storage.read(f"{url}/{INDEX}"))
        if index.get("kaname_model", FORMAT + 1) > FORMAT:
            raise KanameError(f"{url} is not a model that this version of kaname can read.")
        parts = [Part(f"{url}/{name}", size, checksum) for name, size, checksum in index["parts"]]
        return Model(index["method"], parts)

    def link(self, sentences: Sentences, threshold: float) -> Links:
        """Align the sentences, whichever of their two sides was the source in training."""
        aligner = aligner_for(self.method, threshold)
        text = encode(sentences, aligner)
        pairs, counts, coverage = self._load_counts(text, aligner)
        if coverage.is_swapped:
            swapped = Bitext.of(text.target, text.source)
            pairs, counts, coverage = self._load_counts(swapped, aligner)
            links = aligner.link(swapped, pairs, counts)
            links = Links(links.start, links.target, links.source).distinct()
        else:
            links = aligner.link(text, pairs, counts)
        for known in coverage.in_own_role:
            if len(known) >= MIN_CHECKED_TOKENS and known.mean() < MIN_COVERAGE:
                raise KanameError(
                    f"The model at {posixpath.dirname(self.parts[0].url)} knows only "
                    f"{known.mean():.0%} of the tokens of one side. It was trained on other "
                    "languages, or on text that was tokenised differently."
                )
        return links

    def _load_counts(self, text: Bitext, aligner: Aligner) -> tuple[Pairs, Counts, Coverage]:
        pairs = list_pairs(text)
        keys = row_keys(text, pairs, aligner.positions(text))
        # The same words are also looked up as words of the opposite side.
        swapped = text._replace(source=text.target, target=text.source)
        no_pairs = Pairs(np.zeros(len(text.target.key) + 1, np.int64), pairs.target[:0])
        swapped_keys = row_keys(swapped, no_pairs, aligner.positions(text)[:0])
        rows = self._look_up(np.concatenate((keys, swapped_keys)))
        counts = Counts.unstack(rows[: len(keys)], text, pairs)
        opposite = Counts.unstack(rows[len(keys) :], swapped, no_pairs)
        coverage = Coverage(
            [counts.source.any(1)[text.source.word], counts.target.any(1)[text.target.word]],
            [opposite.target.any(1)[text.source.word], opposite.source.any(1)[text.target.word]],
        )
        return pairs, counts, coverage

    def _look_up(self, keys: Array) -> Array:
        """The two counts of each key, which are 0 for an unknown one."""
        route = Route.by(keys, len(self.parts))
        rows = np.zeros((len(keys), 2), np.float32)
        for bucket, part in enumerate(self.parts):
            table = read_parquet(part)
            known = values(table["key"])
            asked = route.order[route.start[bucket] : route.start[bucket + 1]]
            asked = asked[np.argsort(keys[asked])]  # a search in order stays in the cache
            place = np.searchsorted(known, keys[asked]).clip(max=len(known) - 1)
            found = known[place] == keys[asked]
            for column, name in enumerate(("first", "second")):
                rows[asked[found], column] = values(table[name])[place[found]]
        return rows


def is_saved(url: str) -> bool:
    return storage.exists(f"{url}/{INDEX}")


def check_destination(url: str) -> None:
    names = [name for name in storage.children(url) if not PART_NAME.fullmatch(name)]
    is_model = names == [INDEX] and b'"kaname_model"' in storage.read(f"{url}/{INDEX}")
    if storage.is_file(url) or (names and not is_model):
        raise KanameError(f"{url} holds other files; give the model a new or empty folder.")


def save(training: Training, method: Method, workers: Workers, url: str) -> list[Part]:
    """Write the parts, then their index. An earlier model there stays whole until that moment."""
    parts = workers.map(partial(_save_bucket, training, url), range(len(training.sums)), "save")
    if not storage.all_present(parts):
        raise KanameError(f"The executors cannot see the local path {url}. Give a shared URL.")
    listed = [(part.name, part.size, part.checksum) for part in parts]
    index = {"kaname_model": FORMAT, "method": method, "parts": listed}
    parts.append(storage.write(f"{url}/{INDEX}", json.dumps(index, indent=1).encode()))
    for name in set(filter(PART_NAME.fullmatch, storage.children(url))) - {p.name for p in parts}:
        storage.remove_file(f"{url}/{name}")
    return parts


def _save_bucket(training: Training, url: str, bucket: int) -> Part:
    keys, counts = training.entries(bucket)
    order = np.argsort(keys)
    table = pa.table({"key": keys[order], "first": counts[order, 0], "second": counts[order, 1]})
    name = f"counts-{training.sums[bucket].checksum[:8]}-{bucket:05}.parquet"
    return write_parquet(f"{url}/{name}", table, use_dictionary=False, compression="none")

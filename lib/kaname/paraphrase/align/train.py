"""The training loop of both aligners, over any workers.

After a pass, each shard sends its counts to buckets chosen by key. A bucket adds them up, in the
order of the shards, and answers each shard with the sums of just the rows that it sent. So no task
ever holds the whole table, and the result does not depend on who ran what. Every pass sends the
same rows, so their keys travel only once.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple, Protocol

import numpy as np
import pyarrow as pa

from kaname import storage
from kaname.arrays import Array, intern, values
from kaname.exchange import Route, read_arrays, read_blocks, read_bucket, reply, write_arrays
from kaname.kernels import at, kernel
from kaname.paraphrase.align.bitext import Bitext, Pairs, Side
from kaname.paraphrase.align.counts import Counts, row_keys
from kaname.paraphrase.align.links import Links
from kaname.storage import Part
from kaname.workers import Workers

# Gives a shard's source and target sentences: tokens joined by one space, neither side empty.
Sentences = Callable[[], Sequence[pa.Array]]


class Aligner(Protocol):
    @property
    def stem(self) -> int | None: ...

    @property
    def exchanges(self) -> int: ...

    def positions(self, text: Bitext) -> Array:
        """A number for each row of `Counts.position`, the same in every shard."""

    def start(self, text: Bitext) -> tuple[Pairs, Counts, list[float]]:
        """Train from nothing: the pairs worth keeping, their counts, each pass's likelihood."""

    def improve(
        self, text: Bitext, pairs: Pairs, counts: Counts, exchange: int
    ) -> tuple[Counts, float]: ...

    def link(self, text: Bitext, pairs: Pairs, counts: Counts) -> Links: ...


def encode(sentences: Sentences, aligner: Aligner) -> Bitext:
    source, target = sentences()
    return Bitext.of(Side.of(source, aligner.stem), Side.of(target, aligner.stem))


class Training(NamedTuple):
    """A model as the shards that train it see it."""

    aligner: Aligner
    shards: list[Part]  # each one's words, pairs and route
    buckets: list[Part]  # the entry that each row received belongs to, and the entries' keys
    sums: list[Part]
    likelihoods: list[float]  # per token, for each pass

    def restore(self, shard: int) -> tuple[Bitext, Pairs, Counts, Route]:
        arrays = read_arrays(self.shards[shard], 10)
        text = Bitext.of(Side(*arrays[:3]), Side(*arrays[3:6]))
        pairs, route = Pairs(*arrays[6:8]), Route(*arrays[8:])
        rows = route.receive(self.sums, shard)["counts"].view(np.float32).reshape(-1, 2)
        return text, pairs, Counts.unstack(rows, text, pairs), route

    def link(self, shard: int) -> Links:
        return self.aligner.link(*self.restore(shard)[:3])

    def entries(self, bucket: int) -> tuple[Array, Array]:
        """The distinct keys of a bucket, and their counts."""
        entry, keys = read_arrays(self.buckets[bucket], 2)
        counts = np.empty(len(keys), np.uint64)
        counts[entry] = np.concatenate(
            [values(read_bucket([self.sums[bucket]], n)["counts"]) for n in range(len(self.shards))]
        )
        return keys, counts.view(np.float32).reshape(-1, 2)


class Started(NamedTuple):
    shard: Part
    counts: Part
    likelihoods: list[float]
    tokens: int


def train(
    aligner: Aligner, shards: Sequence[Sentences], workers: Workers, scratch: str
) -> Training:
    every = range(len(shards))
    started = workers.map(
        partial(_start, aligner, scratch, len(shards)), enumerate(shards), "start"
    )
    tokens = sum(shard.tokens for shard in started)
    likelihoods = (np.sum([shard.likelihoods for shard in started], 0) / tokens).tolist()
    training = Training(aligner, [shard.shard for shard in started], [], [], likelihoods)
    counts = [shard.counts for shard in started]
    for exchange in range(1, aligner.exchanges + 1):
        added = workers.map(partial(_add, counts, training.buckets, scratch), every, "exchange")
        training = training._replace(buckets=[b for b, _ in added], sums=[s for _, s in added])
        storage.remove(f"{scratch}/counts")
        if exchange < aligner.exchanges:
            improve = partial(_improve, training, exchange, scratch)
            improved = workers.map(improve, every, f"round {exchange + 1}")
            counts = [part for part, _ in improved]
            likelihoods.append(sum(likelihood for _, likelihood in improved) / tokens)
            storage.remove(f"{scratch}/sums")
    return training


def _packed(counts: Counts) -> Array:
    """A row's two floats travel as one 64-bit word."""
    return counts.stacked().view(np.uint64).ravel()


def _start(aligner: Aligner, scratch: str, buckets: int, item: tuple[int, Sentences]) -> Started:
    shard, sentences = item
    text = encode(sentences, aligner)
    pairs, counts, likelihoods = aligner.start(text)
    keys = row_keys(text, pairs, aligner.positions(text))
    route = Route.by(keys, buckets)
    return Started(
        write_arrays(f"{scratch}/shards/{shard}", [*text.source, *text.target, *pairs, *route]),
        route.send(f"{scratch}/counts/{shard}", pa.table({"key": keys, "counts": _packed(counts)})),
        likelihoods,
        len(text.source.word) + len(text.target.word),
    )


def _improve(training: Training, exchange: int, scratch: str, shard: int) -> tuple[Part, float]:
    text, pairs, counts, route = training.restore(shard)
    counts, likelihood = training.aligner.improve(text, pairs, counts, exchange)
    sent = route.send(f"{scratch}/counts/{shard}", pa.table({"counts": _packed(counts)}))
    return sent, likelihood


def _add(counts: list[Part], buckets: list[Part], scratch: str, bucket: int) -> tuple[Part, Part]:
    blocks = list(read_blocks(counts, bucket))
    rows = pa.concat_tables(blocks)
    if buckets:
        index = buckets[bucket]
    else:
        index = write_arrays(f"{scratch}/buckets/{bucket}", intern(rows["key"]))
    sums = _sum_by_entry(read_arrays(index, 1)[0], values(rows["counts"]).view(np.complex64))
    return index, reply(f"{scratch}/sums/{bucket}", blocks, {"counts": sums.view(np.uint64)})


@kernel
def _sum_by_entry(entry: Array, counts: Array) -> Array:
    """For each row, the sum over all rows of its entry. A complex number adds two floats."""
    sums = np.zeros(entry.max() + 1 if len(entry) else 0, np.complex64)
    for row in range(len(entry)):
        sums[at(entry[row])] += counts[row]
    return sums[entry]

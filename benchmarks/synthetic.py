"""Grows Kyoto and Tanaka into a synthetic corpus of any size.

A new sentence pair is a Kyoto pair in which some one-to-one word links are replaced by links of
the same part of speech from either corpus, and some nouns by coined words. So lengths are Kyoto's.
Words are coined at the rate of the real corpus's Heaps law. The share of links replaced is the one
at which an eighth of the corpus, grown eightfold, has as many distinct phrase pairs as the whole.

    python -m benchmarks.synthetic RUN --pairs 20000000 --out synthetic.tsv.gz
    python -m benchmarks.synthetic RUN --pairs 2000000 --curves docs/growth.svg

RUN is a default run on Kyoto and then Tanaka.
"""

import argparse
import itertools
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kaname import ParaphraseDB
from kaname.arrays import Strings, group, hash_strings, intern, owners, starts, values, whole
from kaname.paraphrase.align.links import Links
from kaname.paraphrase.corpus.grammar import Closing, Opening
from kaname.paraphrase.phrases.extract import Shard
from kaname.parquet import read_parquet
from kaname.report.chart import Chart, Series
from kaname_jobs.cli.output import print_table, write_lines

KYOTO_LINES = 443_847
BLOCK = 25_000
REPLACED = 1.0  # fitted by --curves
USES_PER_COINED_WORD = 3
SAMPLED = 16  # distinct pairs are counted in one of this many hash ranges
KANA = "カキクケコサシスセソタチツテトナニヌネノハヒフヘホマミムメモラリルレロ"
SYLLABLES = pa.array(KANA), pa.array(map("".join, itertools.product("kstnhmr", "aiueo")))


class Side(NamedTuple):
    start: np.ndarray
    word: np.ndarray
    vocabulary: pa.Array


class Seed(NamedTuple):
    """Real text, with the tokens of its one-to-one links."""

    sides: list[Side]
    links: pa.Array
    templates: int
    slot_start: np.ndarray  # by sentence
    slots: list[np.ndarray]  # by side
    tag: np.ndarray
    heaps: float

    @staticmethod
    def of(corpus):
        sides = []
        for name in ("text", "pivot"):
            tokens = pc.split_pattern(whole(corpus[name]), " ")
            sides.append(Side(values(tokens.offsets), *intern(tokens.values)))
        links = Links.of(corpus["links"])
        sentence = owners(links.start)
        tokens = [
            side.start[sentence] + place for side, place in zip(sides, links[1:], strict=True)
        ]
        alone = np.all([np.bincount(token)[token] == 1 for token in tokens], 0)
        slots = [token[alone] for token in tokens]
        templates = int((values(corpus["line"]) <= KYOTO_LINES).sum())
        sizes = [templates >> n for n in range(3)]
        words = [sides[0].word[: sides[0].start[size]].max() for size in sizes]
        return Seed(
            sides,
            whole(corpus["links"]),
            templates,
            starts(np.bincount(sentence[alone], minlength=len(corpus))),
            slots,
            Strings.of(corpus["tags"]).data[slots[0]],
            float(np.polyfit(np.log(sizes), np.log(words), 1)[0]),
        )

    def coined(self, pairs):
        """How many words real text would have had by now, beyond those of the seed."""
        side = self.sides[0]
        known = side.word[: side.start[self.templates]].max()
        return int(max(known * (pairs / self.templates) ** self.heaps - known, 0))


def spell(numbers, syllables):
    scrambled = numbers * 1_000_003 % len(syllables) ** 5
    digits = [scrambled // len(syllables) ** n % len(syllables) for n in range(5)]
    return pc.binary_join_element_wise(*(syllables.take(digit) for digit in digits), "")


def grow(seed, pairs, replaced=REPLACED, random_seed=0):
    """Blocks of tokenised pairs with their links. Templates are used in order, again and again."""
    tag_start, by_tag = group(seed.tag, 256)
    for done in range(0, pairs, BLOCK):
        generator = np.random.default_rng([random_seed, done])
        count = min(BLOCK, pairs - done)
        rows = np.arange(done, done + count) % seed.templates
        per_row = np.diff(seed.slot_start)[rows]
        row = np.repeat(np.arange(count), per_row)
        slot = seed.slot_start[rows][row] + np.arange(len(row)) - starts(per_row)[row]
        tag = seed.tag[slot].astype(int)
        other = by_tag[generator.integers(tag_start[tag], tag_start[tag + 1])]
        filler = np.where(generator.random(len(slot)) < replaced, other, slot)

        old, new = seed.coined(done), seed.coined(done + count)
        reused = (new * generator.random((new - old) * (USES_PER_COINED_WORD - 1)) ** 2).astype(int)
        nouns = np.flatnonzero(tag == Opening.free | Closing.noun)
        # A small seed can ask for more coined words than the block has nouns.
        numbers = np.concatenate((np.arange(old, new), reused))[: len(nouns)]
        coined = generator.choice(nouns, len(numbers), replace=False)

        columns = {}
        for name, side, slots, syllables in zip(
            ("text", "pivot"), seed.sides, seed.slots, SYLLABLES, strict=True
        ):
            chosen = pa.ListArray.from_arrays(side.start, side.word).take(rows)
            word, start = values(chosen.values).copy(), values(chosen.offsets)
            place = slots[slot] - side.start[rows][row] + start[row]
            word[place] = side.word[slots[filler]]
            word[place[coined]] = len(side.vocabulary) + np.arange(len(numbers))
            tokens = pa.concat_arrays([side.vocabulary, spell(numbers, syllables)]).take(word)
            columns[name] = pc.binary_join(pa.ListArray.from_arrays(start, tokens), " ")
        yield pa.table(columns | {"links": seed.links.take(rows)})


def raw_lines(block):
    return pc.binary_join_element_wise(
        whole(block["pivot"]), pc.replace_substring(whole(block["text"]), " ", ""), "\t"
    )


def growth(blocks):
    """After each block: sentence pairs, distinct Japanese words, distinct phrase pairs."""
    words = phrase_pairs = np.empty(0, np.uint64)
    seen, curve = 0, []
    for block in blocks:
        shard = Shard.of(block, block["links"], 7)
        spans = zip((shard.text, shard.pivot), shard.instances, strict=True)
        first, second = (hash_strings(Strings.of(side.phrases(found))) for side, found in spans)
        hashes = first ^ (second >> np.uint64(1))
        phrase_pairs = np.union1d(phrase_pairs, hashes[hashes % SAMPLED == 0])
        words = np.union1d(words, hash_strings(Strings.of(shard.text.words()[1])))
        seen += len(block)
        curve.append((seen, len(words), len(phrase_pairs) * SAMPLED))
    return np.array(curve)


def draw_curves(corpus, pairs, path):
    seed = Seed.of(corpus)
    kyoto = corpus[: seed.templates]
    curves = {"Kyoto": growth(kyoto[n : n + BLOCK] for n in range(0, len(kyoto), BLOCK))}
    # Whole articles, from across the corpus.
    eighth = Seed.of(corpus.filter(np.arange(len(corpus)) // 1000 % 8 == 0))
    trials = {share: growth(grow(eighth, len(kyoto), share)) for share in (0.2, 0.4, 0.6, 0.8, 1.0)}
    best = min(trials, key=lambda share: abs(trials[share][-1, 2] - curves["Kyoto"][-1, 2]))
    curves["synthetic, from an eighth"] = trials[best]
    curves["synthetic"] = growth(grow(seed, pairs, best))
    print(f"Heaps exponent {seed.heaps:.2f}; best share of links replaced {best}")
    print_table(
        [
            {"corpus": name}
            | dict(zip(("pairs", "words", "phrase pairs"), curve[-1].tolist(), strict=True))
            for name, curve in (
                curves | {f"eighth, share {s}": c for s, c in trials.items()}
            ).items()
        ]
    )
    for column, name in ((1, "words"), (2, "phrase pairs")):
        series = [
            Series(label, *np.log10(curve[:, [0, column]]).T) for label, curve in curves.items()
        ]
        chart = Chart("log10 sentence pairs", f"log10 distinct {name}", series)
        path.with_stem(f"{path.stem}-{name.replace(' ', '-')}").write_text(chart.svg())


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("run")
    parser.add_argument("--pairs", type=int, required=True)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--out")
    parser.add_argument("--curves", type=Path)
    given = parser.parse_args()
    database = ParaphraseDB(given.run)
    corpus, links = (
        pa.concat_tables(map(read_parquet, database.stage_parts(s))) for s in ("clean", "align")
    )
    corpus = corpus.append_column("links", links["links"]).combine_chunks()
    if given.curves:
        draw_curves(corpus, given.pairs, given.curves)
    else:
        write_lines(
            map(raw_lines, grow(Seed.of(corpus), given.pairs, random_seed=given.seed)), given.out
        )


if __name__ == "__main__":
    main()

"""Times kaname beside the peer chains, from a raw `en<TAB>ja` file to a written database.

    python -m benchmarks.against_peers kyoto.tsv --peers BIN --kftt FOLDER

BIN holds, or links to: tokenizer.perl, extract, score, consolidate and symal from Moses;
giza2bal.pl, GIZA++, plain2snt.out and snt2cooc.out; fast_align and atools; eflomal-align.
"""

import argparse
import html
import shutil
import sys
import tempfile
from pathlib import Path

import pyarrow.dataset

from benchmarks import peer_chain
from benchmarks.measure import KANAME, measure
from kaname.paraphrase.evaluate import alignment
from kaname_jobs.cli.output import print_table

# What both sides are given: a threshold, and the least count of a phrase.
# The peers have no grammar filter, so ours is off.
CASES = {
    "eflomal": [(0.01, 1), (0.01, 2)],
    "fast_align": [(0.01, 1), (0.01, 2)],
    "giza": [(1e-5, 1)],
}


def row(name, costs, result):
    return {
        "chain": name,
        "wall s": sum(cost.wall for cost in costs),
        "CPU s": sum(cost.cpu for cost in costs),
        "peak GB": max(cost.peak_gb()[0] for cost in costs),
        "pairs": pyarrow.dataset.dataset(result).count_rows(),
    }


def ours(corpus, folder, name, *options):
    shutil.rmtree(folder / "run", ignore_errors=True)
    cost = measure([*KANAME, "paraphrase", corpus, "--out", "run", *options], folder)
    return row(name, [cost], folder / "run" / "paraphrases")


def chain(corpus, folder, aligner, binaries, kftt):
    rows = []
    steps = peer_chain.phrase_table_steps(corpus, aligner, "keep" if aligner == "giza" else "drop")
    costs = {name: peer_chain.run_step(step, folder, binaries) for name, step in steps.items()}
    print(aligner, {name: round(cost.wall, 1) for name, cost in costs.items()}, file=sys.stderr)
    for threshold, min_count in CASES[aligner]:
        case = f"threshold {threshold}, min_count {min_count}"
        pivot = peer_chain.run_step(peer_chain.pivot_step(threshold, min_count), folder, binaries)
        peer = row(f"{aligner}, {case}", [*costs.values(), pivot], folder / "paraphrases")
        same = ["--preset", "paper"] if aligner == "giza" else ["--set", "grammar_filter=false"]
        own = ours(corpus, folder, f"kaname, {case}", *same, "--set", f"min_count={min_count}")
        rows += [peer | {"ratio": None}, own | {"ratio": peer["wall s"] / own["wall s"]}]
    if aligner == "eflomal":
        rows.append(ours(corpus, folder, "kaname, defaults") | {"ratio": None})
        if kftt:
            align_alone(folder, kftt, costs["align"])
    return rows


def align_alone(folder, kftt, eflomal):
    """`kaname align` on the chain's own tokens, after the pairs that have gold links."""
    with (
        open(folder / "clean.ja") as japanese,
        open(folder / "clean.en") as english,
        open(folder / "bitext", "w") as bitext,
    ):
        bitext.write((kftt / "kftt.bitext").read_text())
        bitext.writelines(
            html.unescape(f"{ja.strip()} ||| {en}")
            for ja, en in zip(japanese, english, strict=True)
        )
    cost = measure([*KANAME, "align", "bitext", "--out", "our-links"], folder)
    gold = alignment.read_gold(str(kftt / "kftt.gold"))
    [scores] = alignment.evaluate(gold, [str(folder / "our-links")]).contents[0].rows
    times = {
        "links": "kaname align",
        "wall s": cost.wall,
        "CPU s": cost.cpu,
        "eflomal CPU s": eflomal.cpu,
    }
    print_table([scores | times])


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--peers", type=Path, required=True)
    parser.add_argument("--aligners", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--kftt", type=Path, help="a folder with kftt.bitext and kftt.gold")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        # Kernels are compiled once per installation, as the peers are.
        for preset in ("default", "paper"):
            with given.corpus.open() as corpus:
                Path(scratch, "small.tsv").write_text("".join(corpus.readlines(100_000)))
            ours("small.tsv", Path(scratch), "", "--preset", preset)
    for aligner in given.aligners:
        with tempfile.TemporaryDirectory() as scratch:
            print_table(
                chain(
                    given.corpus.resolve(),
                    Path(scratch),
                    aligner,
                    given.peers.resolve(),
                    given.kftt,
                )
            )
            sys.stdout.flush()


if __name__ == "__main__":
    main()

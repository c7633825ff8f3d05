"""Times `kaname tag` beside the transformers Trainer and pipeline, on Hungarian imperatives.

    python -m benchmarks.tag nerkor-mood.conll --out FOLDER

The part that is used is the documents with the highest share of imperatives.
"""

import argparse
import json
import sys
from pathlib import Path

from benchmarks import tag_peers
from benchmarks.measure import KANAME, ROOT, measure
from kaname import Results, SweepSettings
from kaname.tagging.formats import conll, read_corpus
from kaname.tagging.trials import trials_of
from kaname_jobs.cli.output import print_table

MODEL = "google-bert/bert-base-multilingual-cased"
TUNING = f"--model {MODEL} --layers 2 --set labels=Imp --set batch_size=16 --set learning_rate=3e-4"
PEER = [sys.executable, "-m", tag_peers.__name__]


def first_words(documents, count):
    for document in documents:
        if count <= 0:
            return
        count -= len(document.words)
        yield document


def sweeps(part, folder):
    run, told = folder / "sweep", folder / "trainer.json"
    options = f"{TUNING} --lengths 64,128,256 --folds 2 --epochs 3 --set context_words=0"
    ours = measure([*KANAME, "tag", "sweep", part, *options.split(), "--out", run], ROOT).wall
    results = Results(run)
    print_table(results.tables()["F1 by length"])
    sys.stdout.flush()
    theirs = measure([*PEER, "sweep", run, told], ROOT).wall
    trials = trials_of(SweepSettings(**results.manifest.settings))
    facts, peer = results.manifest.stages["trials"].facts["trials"], json.loads(told.read_text())
    rows = []
    for row in results.tables()["F1 by length"]:
        # Trials run side by side, so a length's time is its share of the whole command's.
        own = sum(
            f["seconds"]
            for t, f in zip(trials, facts, strict=True)
            if t.condition.length == row["length"]
        )
        own *= ours / sum(f["seconds"] for f in facts)
        other = peer[str(row["length"])]
        rows.append(
            {
                "length": row["length"],
                "kaname s": own,
                "Trainer s": other["seconds"],
                "ratio": other["seconds"] / own,
            }
            | {"F1": row["F1"], "F1 95%": row["F1 95%"], "Trainer F1": other["F1"]}
            | {"updates": row["updates"], "Trainer updates": other["updates"]}
        )
    print_table(
        [*rows, {"length": "whole", "kaname s": ours, "Trainer s": theirs, "ratio": theirs / ours}]
    )


def predictions(part, text, folder):
    options = f"{TUNING} --length 128 --epochs 1"
    measure([*KANAME, "tag", "train", part, *options.split(), "--out", folder / "tagger"], ROOT)
    model = folder / "tagger" / "model"
    ours = measure(
        [*KANAME, "tag", "predict", model, text, "--per-line", "--out", folder / "tagged"], ROOT
    ).wall
    walls = {
        size: measure([*PEER, "predict", model, text, "128", str(size)], ROOT).wall
        for size in (4, 16)
    }
    print_table(
        [
            {"batch": n, "pipeline s": s, "kaname s": ours, "ratio": s / ours}
            for n, s in walls.items()
        ]
    )


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("corpus")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--words", type=int, default=25_000)
    parser.add_argument("--tagged-words", type=int, default=80_000)
    parser.add_argument("--only", choices=["sweep", "predict"])
    given = parser.parse_args()
    given.out.mkdir()
    documents = read_corpus([given.corpus], SweepSettings())
    richest = sorted(documents, key=lambda d: -d.labels.count("Imp") / len(d.words))
    part, text = given.out.resolve() / "part.conll", given.out.resolve() / "text.txt"
    part.write_text(
        "".join(conll.write(d, [1] * len(d.words)) for d in first_words(richest, given.words))
    )
    text.write_text(
        "".join(" ".join(d.words) + "\n" for d in first_words(documents, given.tagged_words))
    )
    if given.only != "predict":
        sweeps(part, given.out.resolve())
    if given.only != "sweep":
        predictions(part, text, given.out.resolve())


if __name__ == "__main__":
    main()

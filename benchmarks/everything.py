"""Times every command and API call on a small and a large input, made from the demo's sentences.

    python -m benchmarks.everything [--sizes small large]

A made pair is two of the demo's, joined at random. Download the models beforehand. Each call is
timed in a process of its own, imports included.
"""

import argparse
import itertools
import json
import random
import shlex
import sys
import tempfile
from pathlib import Path

from benchmarks.measure import KANAME, measure
from kaname.tagging.document import from_text
from kaname.tagging.formats import conll
from kaname_jobs.cli.demo import tatoeba_pairs
from kaname_jobs.cli.output import print_table

BERT, CHAT = "google-bert/bert-base-multilingual-cased", "HuggingFaceTB/SmolLM2-135M-Instruct"
SIZES = {
    "small": {"pairs": 250, "items": 10, "draws": 10, "texts": 30},
    "large": {"pairs": 250_000, "items": 2000, "draws": 2000, "texts": 4000},
}
DRAWING = {
    "constraint": "regex:[^;]*",
    "prompt": "Write one short sentence.",
    "max_new_tokens": 24,
}
TUNING = {"model": BERT, "layers": 1, "epochs": 1}


PRELUDE = """import kaname
from kaname_jobs.api import *
def lines(name): return open(name).read().splitlines()"""


def flags(settings):
    return shlex.join(f"--set={name}={value}" for name, value in settings.items())


def calls(draws):
    """Each command, and its API call. Later ones read what earlier ones wrote."""
    probe, run = {"models": BERT}, DRAWING | {"models": CHAT, "draws": draws}
    train = DRAWING | {
        "model": CHAT,
        "draws": max(draws // 4, 10),
        "rounds": 1,
        "round_draws": max(draws // 10, 4),
    }
    sweep = TUNING | {"lengths": "32,64", "folds": 2, "context_words": draws // 5}
    database = "kaname.ParaphraseDB('db')"
    return [
        ("paraphrase pairs.tsv --out db", "build_paraphrases('pairs.tsv', OUT)"),
        ("align bitext --out links", None),
        ("lookup db --file words.txt", f"{database}.lookup_many(lines('words.txt'))"),
        ("export db --out db.txt", f"{database}.pandas('paraphrases')"),
        ("evaluate size db", None),
        ("evaluate recall db --gold gold.tsv", None),
        ("evaluate similarity db --train similar.jsonl --test other.jsonl", None),
        ("evaluate sheet db --out sheet.csv", None),
        ("evaluate precision db --sheet rated.csv", None),
        ("evaluate alignment links --gold links", None),
        ("status db", None),
        ("doctor", None),
        ("probe build japanese.txt --out built", "build_items('japanese.txt', OUT)"),
        (
            f"probe run items.jsonl {flags(probe)} --out probed",
            f"probe_models('items.jsonl', OUT, ProbeSettings(**{probe}))",
        ),
        (f"sample run {flags(run)} --out drawn", f"sample_text(OUT, SampleSettings(**{run}))"),
        (
            f"sample train {flags(train)} --out proposal",
            f"train_proposal(OUT, ProposalSettings(**{train}))",
        ),
        (
            "sample check japanese.txt --constraint easy-japanese",
            "check_texts(lines('japanese.txt'), 'easy-japanese')",
        ),
        (
            f"tag sweep tagged.conll {flags(sweep)} --out swept",
            f"sweep_lengths('tagged.conll', OUT, SweepSettings(**{sweep}))",
        ),
        ("tag positions swept --out fitted", "fit_positions('swept', OUT)"),
        (
            f"tag train tagged.conll {flags(TUNING)} --out tagger",
            f"train_tagger('tagged.conll', OUT, TaggerSettings(**{TUNING}))",
        ),
        (
            "tag predict tagger english.txt --per-line --out labelled",
            "tag_texts('tagger', 'english.txt', OUT, PredictSettings(per_line=True))",
        ),
        (
            "tag agree tagged.conll tagged.conll --out agreed",
            "score_annotators('tagged.conll', 'tagged.conll', OUT)",
        ),
    ]


def write_inputs(folder, size):
    stream, demo = random.Random(0), [line.strip().split("\t") for line in tatoeba_pairs()]
    drawn = [stream.sample(demo, 2) for _ in range(size["pairs"])]
    english = [f"{first[0]} {second[0]}" for first, second in drawn]
    japanese = [first[1] + second[1] for first, second in drawn]
    split = [[" ".join(from_text("", text).words) for text in side] for side in (japanese, english)]
    items = (
        {"text": f"[MASK] {text.partition(' ')[2]}", "correct": text.split()[0], "wrong": "Of"}
        for text in english[: size["items"]]
    )
    documents = [
        from_text(str(n), "\n".join(english[n : n + 10])) for n in range(0, size["texts"], 10)
    ]
    documents = [
        d._replace(labels=["capital" if w.istitle() else "O" for w in d.words]) for d in documents
    ]
    judged = [
        json.dumps({"sentence1": a, "sentence2": b, "label": stream.random()})
        for a, b in itertools.pairwise(japanese[: 4 * size["texts"]])
    ]
    files = {
        "gold.tsv": ("\t".join(text.split()[:4]) for text in split[0][: size["texts"]]),
        "similar.jsonl": judged[0::2],
        "other.jsonl": judged[1::2],
        "pairs.tsv": map("\t".join, zip(english, japanese, strict=True)),
        "bitext": map(" ||| ".join, zip(*split, strict=True)),
        "words.txt": (text.split()[0] for text in split[0][: size["texts"]]),
        "english.txt": english[: 4 * size["texts"]],
        "japanese.txt": [*japanese, "本を3冊買った。"],
        "items.jsonl": map(json.dumps, items),
        "tagged.conll": (conll.write(d, [1] * len(d.words)) for d in documents),
    }
    for name, content in files.items():
        (folder / name).write_text("\n".join(content) + "\n")


def rate(folder):
    """Fill in the sheet as a rater would."""
    header, *rows = (folder / "sheet.csv").read_text().splitlines()
    (folder / "rated.csv").write_text("\n".join([header, *(f"{x}{len(x) % 4 + 1}" for x in rows)]))


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--sizes", nargs="+", choices=SIZES, default=list(SIZES))
    rows = {}
    for name in parser.parse_args().sizes:
        with tempfile.TemporaryDirectory() as scratch:
            write_inputs(folder := Path(scratch), SIZES[name])
            for n, (command, call) in enumerate(calls(SIZES[name]["draws"])):
                words = shlex.split(command)
                shown = " ".join(words[: 1 + (words[0] in ("probe", "sample", "tag", "evaluate"))])
                row = rows.setdefault(shown, {"command": shown})
                row[name] = measure([*KANAME, *words], folder).wall
                if shown == "evaluate sheet":
                    rate(folder)
                program = f"{PRELUDE}\nOUT = 'api-{n}'\n{call}"
                row[f"{name}, API"] = call and measure([sys.executable, "-c", program], folder).wall
                print(row, file=sys.stderr, flush=True)
    print_table(list(rows.values()))


if __name__ == "__main__":
    main()

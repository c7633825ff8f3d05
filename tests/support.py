"""Helpers that the tests share."""

import json
import random
import shutil
import subprocess
from contextlib import suppress

import pandas as pd
import pytest
import s3fs

from benchmarks import servers
from benchmarks.measure import KANAME, ROOT
from kaname import KanameError, ParaphraseDB, ParaphraseSettings, storage, text
from kaname.files import find
from kaname.models.checkpoint import Checkpoint
from kaname.paraphrase import shards
from kaname.paraphrase.corpus import stages
from kaname.paraphrase.phrases import pivot
from kaname.workers import Threads
from kaname_jobs import paraphrase

SHARED = ROOT.parent / "shared" / "data"
MBERT, XLMR = "google-bert/bert-base-multilingual-cased", "FacebookAI/xlm-roberta-base"
GPT2, SMOL = "openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"
STAGES = ["read", "tokenise", "clean", "align", "extract", "score", "pivot"]
needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason="../shared/data is absent")


def shrink(setattr):
    setattr(text, "BLOCK_CHARACTERS", 30_000)
    setattr(stages, "PAIRS_PER_BUCKET", 1000)
    setattr(shards, "SMALLEST_SHARD", 1000)
    setattr(shards, "PREFERRED_SHARDS", 4)
    setattr(pivot, "CELLS_PER_SLICE", 200_000)
    setattr(pivot, "ROWS_PER_PART", 2000)
    setattr(pivot, "ROW_GROUP", 64)


def write(path, lines):
    path.write_text("".join(line.removesuffix("\n") + "\n" for line in lines), newline="")
    return path


class Stages:
    """Notes which stages ran."""

    def __init__(self):
        self.ran = []

    def starting(self, stage):
        self.ran.append(stage)

    def finished(self, stage, record, *, reused):
        pass


def build(corpus, out, preset=None, workers=None, observer=None, **settings):
    """The job on threads, which is the code that Spark runs."""
    names = [str(name) for name in (corpus if isinstance(corpus, list) else [corpus])]
    chosen = ParaphraseSettings.load(preset, **settings)
    paraphrase.run(find(names), str(out), chosen, workers or Threads(), observer or Stages())
    return ParaphraseDB(out)


def rerun(corpus, out, **settings):
    """The stages that a command has to run."""
    stages = Stages()
    build(corpus, out, observer=stages, **settings)
    return stages.ran


def pairs(out):
    """The result as users read it."""
    table = pd.read_parquet(f"{out}/paraphrases")
    return table.assign(pivots=table["pivots"].map(tuple))


def kaname(*arguments, check=True, **options):
    command = [*KANAME, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, check=False, **options)
    assert not check or done.returncode == 0, done.stderr
    return done


def refusal(*arguments, **options):
    """The message of a command that must fail cleanly."""
    done = kaname(*arguments, check=False, **options)
    assert done.returncode == 1
    assert "Traceback" not in done.stderr
    return done.stderr


def link_sets(lines):
    return [{tuple(map(int, link.split("-"))) for link in line.split()} for line in lines]


def f1(found, gold):
    hits = sum(len(a & b) for a, b in zip(found, gold, strict=True))
    return 2 * hits / (sum(map(len, found)) + sum(map(len, gold)))


def downloaded(name):
    try:
        Checkpoint.find(name)
    except KanameError as error:
        pytest.skip(str(error))
    return name


def minimal_pairs(path, count):
    stream, rows = random.Random(0), []
    for n in range(count):
        correct, wrong, *context = stream.sample("abcdefghijklmnop", stream.randint(3, 12))
        text = " ".join([*context, "[MASK]"])
        rows.append(
            {"id": n, "text": text, "correct": correct, "wrong": wrong, "kind": "xy"[n % 2]}
        )
    return write(path, map(json.dumps, rows))


def can_mount():
    tools = shutil.which("unshare")
    return bool(tools) and not subprocess.run(["unshare", "-rm", "true"], check=False).returncode


def hiding(folder):
    """A prefix for a command that sees the folder as empty, where mounts allow it."""
    mount = f'mount -t tmpfs none {folder} && exec "$@"'
    return ["unshare", "-rm", "sh", "-c", mount, "--"] if can_mount() else []


def wait_for_store():
    def accepts_writes():
        with suppress(Exception):
            s3fs.S3FileSystem().makedirs("bucket", exist_ok=True)
            return storage.write("s3://bucket/probe", b"x" * 10_000).is_intact()

    servers.wait_until(accepts_writes, "the store")

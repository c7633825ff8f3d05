"""The host's cost in each model job, on a model that costs almost nothing and on one core.

    python -m benchmarks.host [--scale 0.01] [--only sample probe tag]

A job's marginal time is that of a whole run, from reading to the report, less that of a tiny run.
It is compared with a bare batched loop over the same model and tokenizer, at its best batch size.
Each time is the lesser of two.
"""

import argparse
import itertools
import json
import os
import tempfile
from functools import partial
from pathlib import Path

import torch

from benchmarks import made_models as made
from benchmarks.gpu_probe import build_items
from benchmarks.probe_peers import batches, score_sorted_batches
from benchmarks.timing import time_call
from kaname import PredictSettings, ProbeSettings, SampleSettings
from kaname_jobs import api
from kaname_jobs.cli.output import print_table

TINY = {
    "hidden_size": 16,
    "intermediate_size": 64,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
}
VOCABULARY_SIZE, PROMPT_TOKENS, NEW_TOKENS, LENGTH = 1000, 200, 24, 128


def prepare_sample(directory):
    tokenizer = made.build_word_tokenizer(VOCABULARY_SIZE, sentence_end="")
    model = made.causal_model(tokenizer, eos_token_id=None, **TINY)
    name = made.saved(directory / "model", model, tokenizer)
    [words] = made.build_sentences(
        made.build_words(VOCABULARY_SIZE), 1, PROMPT_TOKENS, PROMPT_TOKENS
    )
    options = {
        "constraint": "regex:[a-z ]*",
        "prompt": " ".join(words),
        "models": name,
        "actors": 0,
    }

    def run_job(count, out):
        settings = SampleSettings(**options, draws=count, max_new_tokens=NEW_TOKENS)
        return partial(api.sample_text, out, settings, quiet=True)

    @torch.inference_mode()
    def run_loop(count, batch_size):
        """The prompt is computed once for each batch."""
        ids, texts = torch.tensor([tokenizer.encode(options["prompt"])]), []
        for batch in batches(range(count), batch_size):
            cache = model(ids[:, :-1], use_cache=True)[1]
            cache.batch_repeat_interleave(len(batch))
            tokens = [ids[:, -1:].expand(len(batch), 1)]
            for _ in range(NEW_TOKENS):
                logits = model(tokens[-1], None, None, cache).logits[:, 0]
                # On a CPU this is several times faster than `torch.multinomial`.
                bounds = logits.softmax(-1).cumsum(-1)[:, :-1].contiguous()
                tokens.append(torch.searchsorted(bounds, torch.rand(len(batch), 1)))
            texts += tokenizer.batch_decode(torch.cat(tokens[1:], 1))

    return 10_000, "draws", run_job, lambda count, size: partial(run_loop, count, size)


def prepare_probe(directory):
    tokenizer, words = made.build_masked_word_tokenizer(VOCABULARY_SIZE)
    model = made.masked_model(tokenizer, **TINY)
    settings = ProbeSettings(models=made.saved(directory / "model", model, tokenizer), actors=0)

    def run_job(count, out):
        path = out.with_suffix(".jsonl")
        path.write_text("\n".join(map(json.dumps, build_items(words, count))))
        return partial(api.probe_models, path, out, settings, quiet=True)

    def run_loop(count, size):
        return partial(score_sorted_batches, model, tokenizer, build_items(words, count), size)

    return 50_000, "items", run_job, run_loop


def prepare_tag(directory):
    tokenizer, words = made.build_masked_word_tokenizer(VOCABULARY_SIZE)
    model = made.token_classifier(tokenizer, **TINY)
    name = made.saved(directory / "model", model, tokenizer)

    def build_lines(count):
        return list(map(" ".join, made.build_sentences(words, count, 10, 50)))

    def run_job(count, out):
        (path := out.with_suffix(".txt")).write_text("\n".join(build_lines(count)))
        settings = PredictSettings(per_line=True, length=LENGTH, actors=0)
        return partial(api.tag_texts, name, path, out, settings, quiet=True)

    @torch.inference_mode()
    def run_loop(lines, batch_size):
        for batch in batches(sorted(lines, key=len), batch_size):
            model(**tokenizer(batch, padding=True, return_tensors="pt")).logits.softmax(-1).max(-1)

    return 50_000, "lines", run_job, lambda count, size: partial(run_loop, build_lines(count), size)


JOBS = {"sample": prepare_sample, "probe": prepare_probe, "tag": prepare_tag}


def measure_job(name, directory, scale):
    count, unit, prepare_job, prepare_loop = JOBS[name](directory)
    count, outputs = (
        max(int(count * scale), 20),
        (directory / f"run-{n}" for n in itertools.count()),
    )
    tiny, whole = (
        min(time_call(prepare_job(size, next(outputs)))[1] for _ in range(2))
        for size in (10, count)
    )
    bare = min(time_call(prepare_loop(count, size))[1] for size in (256, 1024) for _ in range(2))
    row = {"job": name, "size": f"{count:,} {unit}", "tiny run s": tiny, "marginal s": whole - tiny}
    return row | {"bare loop s": bare, "times the loop": (whole - tiny) / bare}


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--scale", type=float, default=1, help="of the inputs' sizes")
    parser.add_argument("--only", nargs="+", choices=JOBS, default=JOBS)
    options, rows = parser.parse_args(), []
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    os.environ["TOKENIZERS_PARALLELISM"] = "false"
    torch.set_num_threads(1)
    for name in options.only:
        with tempfile.TemporaryDirectory() as directory:
            rows.append(measure_job(name, Path(directory), options.scale))
    print_table(rows)


if __name__ == "__main__":
    main()

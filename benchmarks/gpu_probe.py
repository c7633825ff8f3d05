"""The probing part of `benchmarks.gpu`: items of 10 to 50 words, with answers of one piece."""

import random

import numpy as np
import pyarrow as pa
import torch

from benchmarks import made_models as made
from benchmarks.probe_peers import score_sorted_batches
from benchmarks.timing import time_call
from kaname.models.checkpoint import Checkpoint
from kaname.models.compute import Compute
from kaname.probing.scorer import Scorer

BERT_BASE = {
    "hidden_size": 768,
    "intermediate_size": 3072,
    "num_hidden_layers": 12,
    "num_attention_heads": 12,
}


def save_bert(directory, *, small):
    """Return the model, its tokenizer and its words."""
    tokenizer, words = made.build_masked_word_tokenizer(1000 if small else 32_000)
    model = made.masked_model(tokenizer, max_position_embeddings=512, **{} if small else BERT_BASE)
    made.saved(directory, model, tokenizer)
    return model, tokenizer, words


def build_items(words, count):
    stream, items = random.Random(0), []
    for sentence in made.build_sentences(words, count, 10, 50):
        sentence[stream.randrange(len(sentence))] = "[MASK]"
        correct, wrong = stream.sample(words, 2)
        items.append({"text": " ".join(sentence), "correct": correct, "wrong": [wrong]})
    return items


def run_benchmark(options, directory):
    model, tokenizer, words = save_bert(directory, small=options.small)
    items = build_items(words, 200 if options.small else 32_768)
    table = pa.Table.from_pylist(sorted(items, key=lambda item: -len(item["text"])))
    items, timings = table.to_pylist(), {}
    for case, dtype in (
        ("kaname", "mixed"),
        *((f"kaname, {x}", x) for x in ("bfloat16", "float32")),
    ):
        scorer = Scorer.load(Checkpoint.find(directory), Compute(dtype, None, options.device))
        scorer.score(table[:100])
        scores, seconds = time_call(scorer.score, table)
        columns = [scores[f"{name}_logprob"].to_numpy() for name in ("correct", "wrong")]
        timings[case] = np.stack(columns, 1), seconds
    exact = timings["kaname, float32"][0]
    plain = score_sorted_batches(model.to(options.device), tokenizer, items[::20], 128).numpy()
    model.to(torch.bfloat16)
    for batch_size in (256, 1024) if options.peers else ():
        score_sorted_batches(model, tokenizer, items[:100], batch_size)
        scores, seconds = time_call(score_sorted_batches, model, tokenizer, items, batch_size)
        timings[f"sorted batches of {batch_size}"] = scores.numpy(), seconds
    rows = [
        {"probe": case, "items": len(items), "seconds": seconds}
        | {"items/s": round(len(items) / seconds), "ratio": seconds / timings["kaname"][1]}
        | {"changed verdicts": int(((np.diff(scores) < 0) != (np.diff(exact) < 0)).sum())}
        for case, (scores, seconds) in timings.items()
    ]
    return rows, [
        ("the largest error of a float32 score", np.abs(plain - exact[::20]).max(), 1e-4),
        ("the share of changed verdicts", rows[0]["changed verdicts"] / len(items), 1e-3),
    ]

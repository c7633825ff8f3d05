"""The fine-tuning part of `benchmarks.gpu`: the trials of a sweep, each trained and then tested.

Documents have 300 to 1,700 words, and a word's label depends on the word. Both sides load the
model within their time, and kaname captures its graphs.
"""

from types import SimpleNamespace

import numpy as np

from benchmarks import made_models as made
from benchmarks import tag_peers
from benchmarks.gpu_probe import save_bert
from benchmarks.timing import time_call
from kaname.models.checkpoint import Checkpoint
from kaname.models.compute import Compute
from kaname.tagging.trainer import Schedule, Trainer, load_untrained
from kaname.tagging.windows import Pieces, tokenised

LABELS, FOLD_COUNT, EPOCH_COUNT, BATCH_SIZE = ["O", "X"], 3, 4, 32


def build_corpus(tokenizer, words, document_count):
    documents = made.build_sentences(words, document_count, 300, 1700)
    gold = np.array([word[-1] in "aeiou" for document in documents for word in document], int)
    pieces, folds = (
        Pieces.of(tokenised(tokenizer, documents)),
        np.arange(document_count) % FOLD_COUNT,
    )
    return SimpleNamespace(
        pieces=pieces, gold=gold, folds=folds, scheme=SimpleNamespace(labels=LABELS)
    )


def sweep_with_kaname(settings, corpus, length, device):
    compute = Compute("bfloat16" if device == "cuda" else "float32", None, device)
    tagger = load_untrained(Checkpoint.find(settings["model"]), LABELS, None, compute)
    trainer, pieces = Trainer(tagger, corpus.pieces, corpus.gold, compute), corpus.pieces
    predicted = np.zeros_like(corpus.gold)
    for fold in range(FOLD_COUNT):
        train_windows, test_windows = (
            pieces.windows(np.flatnonzero(is_chosen), length - 2, 0.5)
            for is_chosen in (corpus.folds != fold, corpus.folds == fold)
        )
        schedule = Schedule(EPOCH_COUNT, BATCH_SIZE, settings["learning_rate"], [0, fold])
        log = trainer.fit(train_windows, schedule, f"{settings['model']}/state")
        best = pieces.best_views(test_windows)
        predicted[test_windows.views()[1][best]] = tagger.classify(pieces, test_windows)[0][best]
    return predicted, sum(epoch["updates"] for epoch in log), trainer.step.runner.captures


def sweep_with_trainer(settings, corpus, length, tokenizer):
    predicted = np.zeros_like(corpus.gold)
    for fold in range(FOLD_COUNT):
        words, labels, _ = tag_peers.trial(settings, corpus, tokenizer, length, fold)
        predicted[words] = labels
    return predicted


def run_benchmark(options, directory):
    model, tokenizer, words = save_bert(directory, small=options.small)
    settings = {"model": directory, "layers": model.config.num_hidden_layers, "overlaps": [0.5]}
    settings |= {"batch_size": BATCH_SIZE, "epochs": [EPOCH_COUNT]}
    settings |= {"learning_rate": 1e-2 if options.small else 5e-5}
    rows, checks = [], []
    for length, document_count in {64: 3}.items() if options.small else {64: 90, 512: 600}.items():
        corpus = build_corpus(tokenizer, words[:500], document_count)
        result, seconds = time_call(sweep_with_kaname, settings, corpus, length, options.device)
        predicted, update_count, has_graphs = result
        row = {"tag length": length, "updates a trial": update_count, "kaname s": seconds}
        row["error rate"], limit = float(np.mean(predicted != corpus.gold)), 0.1
        if options.peers:
            predicted, row["Trainer s"] = time_call(
                sweep_with_trainer, settings, corpus, length, tokenizer
            )
            row["Trainer's error rate"] = float(np.mean(predicted != corpus.gold))
            row["ratio"], limit = row["Trainer s"] / seconds, row["Trainer's error rate"] + 0.02
        rows.append(row)
        checks.append((f"the error rate at length {length}", row["error rate"], limit))
        fallback_count = int(options.device == "cuda" and not has_graphs)
        checks.append(("the number of fallbacks from CUDA graphs", fallback_count, 0))
    return rows, checks

"""A sweep as a loop over the transformers Trainer, and tagging with the pipeline.

python -m benchmarks.tag_peers sweep RUN OUT        # repeats that finished sweep
python -m benchmarks.tag_peers predict MODEL TEXT LENGTH BATCH
"""

import json
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
import transformers


def examples(corpus, windows, tokenizer):
    labels = np.full(len(corpus.pieces.ids), -100)
    labels[corpus.pieces.words[:-1]] = corpus.gold
    return [
        {
            "input_ids": [
                tokenizer.cls_token_id,
                *corpus.pieces.ids[a:b].tolist(),
                tokenizer.sep_token_id,
            ],
            "labels": [-100, *labels[a:b].tolist(), -100],
        }
        for a, b in zip(windows.start, windows.end, strict=True)
    ]


def trial(settings, corpus, tokenizer, length, fold):
    taught, tested = (
        corpus.pieces.windows(np.flatnonzero(chosen), length - 2, settings["overlaps"][0])
        for chosen in (corpus.folds != fold, corpus.folds == fold)
    )
    transformers.set_seed(fold)
    model = transformers.AutoModelForTokenClassification.from_pretrained(
        settings["model"],
        num_labels=len(corpus.scheme.labels),
        num_hidden_layers=settings["layers"],
        dtype=torch.float32,
    )
    is_gpu = torch.cuda.is_available()
    with tempfile.TemporaryDirectory() as scratch:
        arguments = transformers.TrainingArguments(
            scratch,
            per_device_train_batch_size=settings["batch_size"],
            num_train_epochs=settings["epochs"][0],
            learning_rate=settings["learning_rate"],
            optim="adamw_torch_fused",
            save_strategy="no",
            report_to="none",
            disable_tqdm=True,
            dataloader_pin_memory=is_gpu,
            bf16=is_gpu,
            tf32=is_gpu or None,
            per_device_eval_batch_size=settings["batch_size"] if is_gpu else 8,
        )
        collator = transformers.DataCollatorForTokenClassification(tokenizer)
        trainer = transformers.Trainer(
            model, arguments, collator, examples(corpus, taught, tokenizer)
        )
        trainer.remove_callback(transformers.PrinterCallback)
        updates = trainer.train().global_step
        logits, gold, _ = trainer.predict(examples(corpus, tested, tokenizer))
    best = corpus.pieces.best_views(tested)
    return tested.views()[1][best], logits.argmax(-1)[gold != -100][best], updates


def sweep(run, out):
    """It is handed our tokens, folds and windows, so only the training and testing differ."""
    # Imported here, as `benchmarks.gpu` uses `trial` where pydantic may be missing.
    from kaname import Results
    from kaname.tagging import scores
    from kaname.tagging.corpus import Corpus

    manifest = Results(run).manifest
    settings, tokenised = manifest.settings, manifest.stages["tokenise"]
    corpus = Corpus.of(tokenised.parts[0], tokenised.facts["labels"])
    tokenizer, rows = transformers.AutoTokenizer.from_pretrained(settings["model"]), {}
    for length in settings["lengths"]:
        started, predicted, updates = time.perf_counter(), np.zeros_like(corpus.gold), []
        for fold in range(settings["folds"]):
            words, predicted_here, steps = trial(settings, corpus, tokenizer, length, fold)
            predicted[words] = predicted_here
            updates.append(steps)
        counts = corpus.scheme.counts(corpus.gold, predicted, corpus.pieces.documents[:-1])
        f1 = float(scores.weighted(counts.sum(0))[2])
        rows[length] = {
            "seconds": time.perf_counter() - started,
            "F1": f1,
            "updates": round(np.mean(updates)),
        }
    Path(out).write_text(json.dumps(rows))


def predict(model, text, length, size):
    tokenizer = transformers.AutoTokenizer.from_pretrained(model, model_max_length=int(length))
    stride = (int(length) - 2) // 2
    pipeline = transformers.pipeline(
        "token-classification",
        model,
        tokenizer=tokenizer,
        stride=stride,
        aggregation_strategy="first",
    )
    found = pipeline(Path(text).read_text().splitlines(), batch_size=int(size))
    print(sum(map(len, found)))


if __name__ == "__main__":
    {"sweep": sweep, "predict": predict}[sys.argv[1]](*sys.argv[2:])

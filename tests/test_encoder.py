"""Encoders in packed and padded batches, and their training step, compared with plain passes."""

import copy

import numpy as np
import pytest
import torch
import transformers

from benchmarks import made_models as made
from kaname.models.compute import Compute
from kaname.models.encoder import EncoderModel
from kaname.models.ragged import Ragged
from kaname.tagging.tagger import Tagger
from kaname.tagging.trainer import Schedule, Trainer
from kaname.tagging.windows import Pieces, tokenised
from tests.dispatch import OperatorRecorder

TOKENIZER = made.masked_tokenizer()
NO_DROPOUT = {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0}
LAYOUTS = {
    **dict.fromkeys(["bert", "distilbert", "electra", "roberta", "xlm-roberta"], "packed"),
    **dict.fromkeys(["deberta-v2", "modernbert", "mpnet"], "padded"),
    **dict.fromkeys(["convbert", "fnet"], "equal length"),
}


def build_model(kind, task=transformers.AutoModelForTokenClassification, **options):
    torch.manual_seed(0)
    sizes = made.SMALL | {"vocab_size": len(TOKENIZER), "pad_token_id": 0, "initializer_range": 0.2}
    sizes |= {"local_attention": 4} if kind == "modernbert" else {}
    return task.from_config(transformers.AutoConfig.for_model(kind, **sizes, **options)).eval()


@pytest.mark.parametrize("kind", LAYOUTS)
@pytest.mark.parametrize(
    "task", [transformers.AutoModelForMaskedLM, transformers.AutoModelForTokenClassification]
)
@torch.no_grad()
def test_a_sequence_has_the_logits_that_it_has_alone(kind, task):
    model, random = build_model(kind, task), np.random.default_rng(0)
    rows = [random.integers(5, 100, length).tolist() for length in (3, 30, 12, 12, 29, 1, 11)]
    encoder, sequences = EncoderModel(model, 0, 200), Ragged.from_lists(rows)
    assert encoder.layout == LAYOUTS[kind]
    batches = list(encoder.split_batches(sequences.lengths))
    assert sorted(np.concatenate(batches)) == list(range(len(rows)))
    for batch in batches:
        chosen = sequences.take(batch)
        expected = torch.stack([model(torch.tensor([rows[row]])).logits[0, -1] for row in batch])
        torch.testing.assert_close(
            encoder.run(chosen, chosen.offsets[1:] - 1), expected, atol=1e-4, rtol=0
        )


def build_trainer(model, batch_tokens=None, dtype="float32"):
    documents = [["ab", "c", "de"] * count for count in (1, 3, 7, 2, 40, 90)]
    pieces = Pieces.of(tokenised(TOKENIZER, documents))
    gold = np.arange(pieces.documents[-1]) % 3 // 2
    return Trainer(Tagger(model, TOKENIZER, batch_tokens), pieces, gold, Compute(dtype))


@pytest.mark.parametrize(
    ("kind", "batch_tokens", "is_static"),
    [("bert", 20, False), ("bert", None, True), ("deberta-v2", 60, False)],
)
def test_training_equals_a_plain_loop(tmp_path, kind, batch_tokens, is_static):
    plain = build_model(kind, **NO_DROPOUT)
    trainer = build_trainer(copy.deepcopy(plain), batch_tokens)
    trainer.step.has_static_shapes = is_static
    pieces, windows = trainer.pieces, trainer.pieces.windows(range(4), 14, 0.5)
    trainer.reset([0])
    plain.classifier.load_state_dict(trainer.tagger.model.classifier.state_dict())
    log = trainer.fit(windows, Schedule(3, 99, 1e-3, [0]), str(tmp_path / "state"))

    labels = np.full(len(pieces.ids), -100)
    labels[pieces.words[:-1]] = trainer.gold
    rows = [
        {
            "input_ids": [2, *pieces.ids[start:end].tolist(), 3],
            "labels": [-100, *labels[start:end].tolist(), -100],
        }
        for start, end, _, _ in zip(*windows, strict=True)
    ]
    batch = transformers.DataCollatorForTokenClassification(TOKENIZER)(rows)
    optimizer = torch.optim.AdamW(plain.parameters(), weight_decay=0)
    for step in range(3):
        optimizer.zero_grad()
        (loss := plain(**batch).loss).backward()
        assert log[step]["loss"] == pytest.approx(loss.item(), abs=1e-5)
        torch.nn.utils.clip_grad_norm_(plain.parameters(), 1.0)
        optimizer.param_groups[0]["lr"] = 1e-3 * (1 - step / 3)
        optimizer.step()
    # A key bias has no gradient but rounding error, which Adam scales up to the learning rate.
    actual, expected = (
        {name: x for name, x in model.state_dict().items() if "key" not in name or x.ndim > 1}
        for model in (trainer.finished_model(16), plain)
    )
    torch.testing.assert_close(actual, expected, atol=5e-5, rtol=0)


def test_static_training_steps_do_not_synchronize_and_have_few_shapes(tmp_path, monkeypatch):
    trainer = build_trainer(build_model("bert"))
    backward, update = OperatorRecorder(), OperatorRecorder()
    trainer.step.has_static_shapes = True
    monkeypatch.setattr(trainer.step, "run_backward", backward.wrap(trainer.step.run_backward))
    monkeypatch.setattr(trainer.step, "update_weights", update.wrap(trainer.step.update_weights))
    windows = trainer.pieces.windows(range(6), 62, 0.5)
    for fold in range(2):
        trainer.fit(windows, Schedule(4, 8, 1e-3, [0, fold]), str(tmp_path / "state"))
    assert backward.synchronizations == update.synchronizations == []
    assert len(backward.traces) > 30
    assert len(set(backward.traces)) <= 2


def test_the_recorder_sees_each_kind_of_synchronization():
    for read in (torch.Tensor.item, torch.Tensor.tolist, torch.nonzero, lambda x: x[x > 0]):
        recorder = OperatorRecorder()
        recorder.wrap(read)(torch.ones(1))
        assert recorder.synchronizations


def test_bfloat16_training_keeps_updates_below_its_resolution(tmp_path):
    model = build_model("bert")
    initial = model.bert.embeddings.LayerNorm.weight.detach().clone()
    trainer = build_trainer(model, dtype="bfloat16")
    windows = trainer.pieces.windows(range(3), 14, 0.5)
    trainer.fit(windows, Schedule(1, 99, 1e-5, [0]), str(tmp_path / "state"))
    change = trainer.finished_model(16).bert.embeddings.LayerNorm.weight.detach() - initial
    assert change.abs().median() == pytest.approx(1e-5, rel=0.05)

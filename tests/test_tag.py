"""Sweeps, training and prediction with tiny models."""

import random
import re
from collections import Counter
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import transformers
from hypothesis import given
from hypothesis import strategies as st

from benchmarks import made_models as made
from kaname import KanameError, PredictSettings, SweepSettings, TaggerSettings
from kaname.models import state
from kaname.tagging import context, predict
from kaname.tagging.formats import read_corpus
from kaname.tagging.tagger import Tagger
from kaname.tagging.training_step import TrainingStep
from kaname.tagging.windows import Pieces
from kaname_jobs import api
from tests import support

DISTANCE = 12
QUICK = {"actors": 0, "learning_rate": 5e-3, "batch_size": 16}
NO_DROPOUT = {"hidden_dropout_prob": 0, "attention_probs_dropout_prob": 0}


def sweep(corpus, out, model, **settings):
    return api.sweep_lengths(
        corpus, out, SweepSettings(**QUICK | settings, model=model), quiet=True
    )


def test_the_sweep_and_the_context_measure_find_a_cue_and_its_side(tmp_path):
    """An `x` is labelled by the cue that stands 12 words before it."""
    stream, lines = random.Random(0), []
    for _ in range(500):
        cue, filler = stream.choice("pq"), stream.choices("abc", k=60)
        words = [
            *filler[: stream.randrange(4)],
            cue,
            *filler[: DISTANCE - 1],
            "x",
            *filler[: stream.randrange(8)],
        ]
        lines += ["# newdoc", *(f"{w} {cue.upper() if w == 'x' else 'O'}" for w in words)]
    tokenizer = made.masked_tokenizer()
    model = made.saved(
        tmp_path / "model",
        made.masked_model(tokenizer, num_hidden_layers=1, initializer_range=0.1, **NO_DROPOUT),
        tokenizer,
    )
    corpus = support.write(tmp_path / "cues.conll", lines)
    results = sweep(
        corpus, tmp_path / "run", model, lengths=(12, 64), folds=2, epochs=6, context_words=300
    )
    tables = results.tables()
    short, long = tables["F1 by length"]
    assert short["F1"] < 0.65
    assert long["F1"] > 0.95
    assert tables["Paired tests"][0]["p"] < 0.01
    assert tables["Recommendation"][0]["length"] == 64
    assert (tables["Context used"][1]["left"], tables["Context used"][1]["right"]) == (DISTANCE, 0)

    rows = pd.read_parquet(tmp_path / "run" / "predictions")
    assert (
        len(rows)
        == 2 * (len(lines) - 500)
        == len(rows.drop_duplicates(["length", "document", "word"]))
    )
    assert (rows.groupby("document")["fold"].nunique() == 1).all()
    assert results.pandas("positions")["count"].sum() == 2 * len(rows)
    fitted = api.fit_positions(tmp_path / "run", tmp_path / "fits", quiet=True).tables()
    assert fitted["Pooled over positions"][0]["F1"] == pytest.approx(short["F1 in windows"])


def test_a_killed_trial_resumes_at_its_saved_step_and_a_finished_one_is_kept(
    vowels, tiny_masked, tmp_path, monkeypatch
):
    options = {"lengths": 16, "folds": 2, "epochs": 3, "context_words": 0}
    updates, update_weights = [], TrainingStep.update_weights

    def count_update(step, learning_rate):
        if len(updates) == interrupt_at:
            raise KeyboardInterrupt
        updates.append(learning_rate)
        update_weights(step, learning_rate)

    monkeypatch.setattr(TrainingStep, "update_weights", count_update)
    interrupt_at = None
    expected = sweep(vowels, tmp_path / "calm", tiny_masked, **options).pandas("predictions")
    expected_updates, interrupt_at = updates.copy(), len(updates) - 17
    updates.clear()
    monkeypatch.setattr(state.StateWriter, "is_due", True)
    with pytest.raises(KeyboardInterrupt):
        sweep(vowels, tmp_path / "run", tiny_masked, **options)
    interrupt_at = None
    resumed = sweep(vowels, tmp_path / "run", tiny_masked, **options)
    assert resumed.pandas("predictions").equals(expected)
    assert updates == expected_updates
    tables = sweep(
        vowels, tmp_path / "run", tiny_masked, **options | {"lengths": (16, 32)}
    ).tables()
    added_count = len(updates) - len(expected_updates)
    assert added_count == pytest.approx(2 * tables["F1 by length"][1]["updates"], abs=1)
    with pytest.raises(KanameError, match="128 pieces at most"):
        sweep(vowels, tmp_path / "long", tiny_masked, **options | {"lengths": 512})


def test_a_trained_tagger_is_a_standard_model_and_labels_every_word(vowels, tiny_masked, tmp_path):
    api.train_tagger(
        vowels,
        tmp_path / "tagger",
        TaggerSettings(**QUICK, model=tiny_masked, length=16),
        quiet=True,
    )
    pipeline = transformers.pipeline("token-classification", str(tmp_path / "tagger" / "model"))
    assert [found["word"] for found in pipeline("b a c e")] == ["a", "e"]

    text = "b a c e.  " * 200 + "\n\u200b [SEP] o"
    (tmp_path / "long.txt").write_text(text, newline="\r\n")
    for form in ("conll", "webanno"):
        settings = PredictSettings(actors=0, format=form)
        rows = api.tag_texts(
            tmp_path / "tagger", tmp_path / "long.txt", tmp_path / form, settings, quiet=True
        ).pandas("predictions")
        assert [text[a:b] for a, b in zip(rows["start"], rows["end"], strict=True)] == rows[
            "form"
        ].tolist()
        assert rows["predicted"][:1000][rows["form"] != "."].tolist() == ["O", "vowel"] * 400
        [document] = read_corpus([str(next((tmp_path / form / form).iterdir()))], SweepSettings())
        assert document.words == rows["form"].tolist()
        assert [label.removeprefix("B-") for label in document.labels] == rows["predicted"].tolist()


def test_a_sweep_that_learns_nothing_recommends_nothing(tiny_masked, tmp_path):
    # Each label is in one document, so no fold is taught the one that it is tested on.
    lines = [line for x in "ab" for line in ["# newdoc", f"z {x}", *[f"{x} O"] * 200]]
    settings = SweepSettings(model=tiny_masked, lengths=16, folds=2, **QUICK)
    swept = api.sweep_lengths(
        support.write(tmp_path / "a.conll", lines), tmp_path / "run", settings
    )
    assert "Nothing was learnt" in swept.manifest.summary
    assert "Recommendation" not in swept.tables()


@pytest.mark.parametrize("output_format", ["conll", "webanno"])
def test_one_large_text_is_many_shards_with_the_same_result(tmp_path, monkeypatch, output_format):
    tokenizer = made.masked_tokenizer()
    model = made.token_classifier(tokenizer, initializer_range=0.3)
    # Without positions, and with a window for every word, a label depends only on its context.
    model.bert.embeddings.position_embeddings.weight.data.zero_()
    name, stream = made.saved(tmp_path / "model", model, tokenizer), random.Random(0)
    lines = [" ".join(stream.choices("abcde.", k=stream.randrange(20))) for _ in range(900)]
    texts = [
        support.write(tmp_path / f"{n}.txt", own)
        for n, own in enumerate([lines[:9], lines, ["a b"]])
    ]
    settings = PredictSettings(actors=0, length=11, overlap=0.9, format=output_format)

    def run_job(directory):
        results = api.tag_texts(name, texts, tmp_path / directory, settings, quiet=True)
        exported = "".join(part.read().decode() for part in results.parts(output_format))
        return results, re.sub(r"0\.\d+", "", exported)

    expected, expected_export = run_job("whole")
    monkeypatch.setattr(predict, "MIN_SEGMENT_WORDS", 1)
    monkeypatch.setattr(predict, "MIN_SHARD_WORDS", 100)
    actual, actual_export = run_job("segments")
    assert len(actual.parts("predictions")) > 10
    pd.testing.assert_frame_equal(*(x.pandas("predictions") for x in (actual, expected)), atol=1e-5)
    assert actual_export == expected_export
    assert actual.manifest.summary == expected.manifest.summary


@given(st.lists(st.integers(1, 4), min_size=1, max_size=60), st.integers(2, 20), st.floats(0, 0.95))
def test_tagging_classifies_each_word_once_in_its_best_window(piece_counts, room, overlap):
    offsets, word_count = np.cumsum([0, *piece_counts]), len(piece_counts)
    pieces = Pieces(np.zeros(offsets[-1]), offsets, np.unique([0, word_count // 3, word_count]))
    tagger = SimpleNamespace(room=lambda _: room, classify=lambda _, windows: windows)
    chosen = Tagger.tag(tagger, pieces, None, overlap)
    every = pieces.windows(range(len(pieces.documents) - 1), room, overlap, edges=False)
    window, word = chosen.views()
    assert word.tolist() == list(range(word_count))
    assert (chosen.start[window] == every.start[every.views()[0][pieces.best_views(every)]]).all()


@pytest.mark.parametrize("length", [16, 128])
def test_the_default_context_measure_costs_under_a_quarter_of_training(
    vowels, tiny_masked, tmp_path, monkeypatch, length
):
    token_counts, build_batch = Counter(), Tagger.build_batch
    cut_around, phase = context.cut_around, ["other"]

    def count_tokens(tagger, *arguments):
        batch = build_batch(tagger, *arguments)
        token_counts["training" if tagger.model.training else phase[-1]] += len(batch[0].values)
        return batch

    def measure_context(*arguments):
        phase.append("context")
        table = cut_around(*arguments)
        phase.pop()
        return table

    monkeypatch.setattr(Tagger, "build_batch", count_tokens)
    monkeypatch.setattr(context, "cut_around", measure_context)
    sweep(vowels, tmp_path / "run", tiny_masked, lengths=length, folds=2)
    assert 0.1 < token_counts["context"] / (3 * token_counts["training"]) <= 0.25

"""Runs each documented paraphrase benchmark that needs no peer binaries, at a tiny size."""

import gzip
import sys

from benchmarks import look_up, scale, synthetic


def run_main(module, monkeypatch, *arguments):
    monkeypatch.setattr(sys, "argv", [module.__name__, *map(str, arguments)])
    module.main()


def test_synthetic_corpus_runs_through_scale(database, tmp_path, monkeypatch, capsys):
    corpus = tmp_path / "synthetic.tsv.gz"
    run_main(synthetic, monkeypatch, database.url, "--pairs", 300, "--out", corpus)
    assert gzip.decompress(corpus.read_bytes()).count(b"\n") == 300
    run_main(scale, monkeypatch, corpus, "--out", tmp_path / "run")
    output = capsys.readouterr().out
    assert "whole command" in output
    assert "of 300 sentence pairs" in output


def test_synthetic_draws_growth_curves(database, tmp_path, monkeypatch):
    run_main(synthetic, monkeypatch, database.url, "--pairs", 300, "--curves", tmp_path / "g.svg")
    for name in ("g-words.svg", "g-phrase-pairs.svg"):
        assert "<svg" in (tmp_path / name).read_text()


def test_look_up_times_every_call(database, capsys):
    look_up.main(database.url, command_count=1)
    rows = capsys.readouterr().out.splitlines()[2:]
    assert [row.split("  ")[0] for row in rows] == [
        "kaname --help",
        "kaname lookup",
        "ParaphraseDB.lookup",
    ]

"""Probing: scores against plain forward passes, the item readers, building and the report."""

import copy
import itertools
import json

import pandas as pd
import pyarrow as pa
import pytest
import torch
import transformers

from benchmarks import made_models as made
from benchmarks import probe_peers
from kaname import KanameError, ProbeSettings
from kaname.extras import has_jumanpp
from kaname.models.checkpoint import Checkpoint
from kaname.models.compute import Compute
from kaname.probing import numerals
from kaname.probing.items import Item, read_items
from kaname.probing.lexicon import Lexicon
from kaname.probing.scorer import Scorer
from kaname_jobs import api
from tests import support

TEXTS = [
    ("The ", "cats", "cat", " sleep here."),
    ("She saw ", "herself", "themselves", "."),
    ("I like ", "xylophones", "sang", " a lot, and so do you."),
]
ITEMS = [Item(f"{left}[MASK]{right}", good, [bad]) for left, good, bad, right in TEXTS]
# GPT-2's logits reach 128. A sentence has up to 12 tokens, each off by a few units in the last place.
TOLERANCE = 128 * 12 * 4 * torch.finfo(torch.float32).eps


def scorer(name, tokens=None):
    return Scorer.load(Checkpoint.find(name), Compute(batch_tokens=tokens))


def score(scorer, items):
    return scorer.score(pa.Table.from_pylist([item._asdict() for item in items])).to_pylist()


def run(items, out, *models, **settings):
    return api.probe_models(
        items, out, ProbeSettings(models=models, actors=0, **settings), quiet=True
    )


@pytest.mark.parametrize("name", [support.MBERT, support.XLMR, support.GPT2])
def test_scores_equal_plain_passes_and_minicons(name):
    ours = scorer(support.downloaded(name))
    rows, tokenizer = score(ours, ITEMS), ours.tokenizer
    is_masked = name != support.GPT2
    kind = transformers.AutoModelForMaskedLM if is_masked else transformers.AutoModelForCausalLM
    model = kind.from_pretrained(name)
    for row, (left, *candidates, right) in zip(rows, TEXTS, strict=True):
        expected = [
            made.plain_masked(model, tokenizer, left, c, right)
            if is_masked
            else made.plain_causal(
                model, [tokenizer.bos_token_id], tokenizer.encode(left + c + right)
            )
            for c in candidates
        ]
        assert [row["correct_logprob"], row["wrong_logprob"]] == pytest.approx(
            expected, abs=TOLERANCE
        )
    pairs = [Item("[MASK]", a + b + d, [a + c + d]) for a, b, c, d in TEXTS]
    theirs = probe_peers.minicons(name)([pair._asdict() for pair in pairs], 1)
    for row, expected in zip(score(ours, pairs), theirs, strict=True):
        assert (row["correct_logprob"], row["wrong_logprob"]) == pytest.approx(
            expected, abs=TOLERANCE
        )


def test_one_piece_has_its_rank_and_top_ten(tiny_masked):
    ours = scorer(tiny_masked)
    [row] = score(ours, [Item("a [MASK] c", "b", ["d", "e"])])
    model = transformers.AutoModelForMaskedLM.from_pretrained(tiny_masked)
    logits = model(**ours.tokenizer("a [MASK] c", return_tensors="pt")).logits[0, 2]
    order = ours.tokenizer.convert_ids_to_tokens(logits.argsort(descending=True).tolist())
    assert (row["rank"], row["top10"]) == (order.index("b") + 1, order[:10])
    assert row["best_wrong"] == min("de", key=order.index)


def test_long_text_is_cut_around_the_mask_and_unknown_words_are_not_scored(tiny_masked):
    long = Item("a " * 5000 + "[MASK]" + " b" * 5000, "c", ["d"])
    window = Item("a " * 62 + "[MASK]" + " b" * 63, "c", ["d"])
    cut, whole, unknown = score(scorer(tiny_masked), [long, window, Item("a [MASK]", "ж", ["d"])])
    assert (cut["cut"], whole["cut"]) == (True, False)
    assert cut["correct_logprob"] == pytest.approx(whole["correct_logprob"], abs=1e-5)
    assert unknown["unscorable"] == "correct unknown to the vocabulary"


def test_a_shard_with_nothing_to_score(tiny_masked, tiny_causal):
    for name in (tiny_masked, tiny_causal):
        [row] = score(scorer(name), [Item("a [MASK]", "b", ["b"])])
        assert (row["unscorable"], row["right"]) == ("the same pieces", None)


def test_running_out_of_memory_halves_the_batch(tiny_masked):
    ours = scorer(tiny_masked)
    expected = [row["correct_logprob"] for row in score(ours, ITEMS)]

    def small_device(_, arguments, given):
        if given["input_ids"].numel() > 60:
            raise torch.OutOfMemoryError

    ours.model.register_forward_pre_hook(small_device, with_kwargs=True)
    assert [row["correct_logprob"] for row in score(ours, ITEMS)] == pytest.approx(
        expected, abs=1e-4
    )
    assert ours.engine.budget.max_tokens < 100


def japanese_model(folder, words):
    pieces = [
        "[PAD]",
        "[UNK]",
        "[CLS]",
        "[SEP]",
        "[MASK]",
        "本",
        "を",
        "3",
        "冊",
        "匹",
        "買っ",
        "た",
        "。",
    ]
    folder.mkdir()
    support.write(folder / "vocab.txt", pieces)
    made.masked_model(pieces).save_pretrained(folder)
    config = {"tokenizer_class": "BertJapaneseTokenizer", "word_tokenizer_type": words}
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    return str(folder)


def test_a_tokeniser_without_offsets(tmp_path):
    ours = scorer(name := japanese_model(tmp_path / "model", "mecab"))
    [row] = score(ours, [Item("本を３[MASK]買った。", "冊", ["匹"])])
    logits = transformers.BertForMaskedLM.from_pretrained(name)(
        torch.tensor([[2, 5, 6, 7, 4, 10, 11, 12, 3]])
    ).logits
    assert not ours.tokenizer.is_fast
    assert row["correct_pieces"] == ["冊"]
    assert row["correct_logprob"] == pytest.approx(logits[0, 4].log_softmax(-1)[8].item(), abs=1e-4)


@pytest.mark.skipif(has_jumanpp(), reason="Juman++ is installed")
def test_a_missing_jumanpp_is_named(tmp_path):
    with pytest.raises(KanameError, match=r"needs Juman\+\+"):
        scorer(japanese_model(tmp_path / "model", "jumanpp"))


@pytest.mark.parametrize(
    ("name", "text"),
    [
        (
            "a.jsonl",
            '\ufeff{"id": 1, "text": "a, [MASK]", "correct": "b", "wrong": ["c", "d"], "kind": "x"}\r\n\r\n',
        ),
        (
            "a.csv",
            'My items\r\n\r\nID,Text,Correct,Wrong,kind\r\n1,"a, [mask]",b,c|d,x\r\n,,,,\r\n',
        ),
        ("a.csv", "id;text;correct;wrong1;wrong2;kind\n1;a, [MASK];b;c;d;x\n"),
        ("a.tsv", 'id\ttext\tcorrect\twrong\tkind\n1\ta, [MASK]\tb\t["c", "d"]\tx\n'),
    ],
)
def test_items_as_people_save_them(tmp_path, name, text):
    (tmp_path / name).write_text(text, newline="")
    [table] = read_items([str(tmp_path / name)], "utf-8")
    [row] = table.to_pylist()
    assert row == {"id": "1", "text": "a, [MASK]", "correct": "b", "wrong": ["c", "d"], "kind": "x"}


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("1\ta\tb\tc", "line 2.*once"),
        ("1\t[MASK] a\tb\t", "line 2.*`wrong`"),
        ("1\t[MASK]\tb\tc\n2\t[MASK]\tb\tc\n1\t[MASK]\tb\tc", "line 4.*id 1 is used twice"),
    ],
)
def test_a_bad_item_is_refused_with_its_line(tmp_path, row, message):
    with pytest.raises(KanameError, match=message):
        list(
            read_items(
                [str(support.write(tmp_path / "a.tsv", ["id\ttext\tcorrect\twrong", row]))], "utf-8"
            )
        )


def test_the_lexicon_never_offers_an_interchangeable_counter():
    lexicon = Lexicon.load()
    assert len(lexicon.class_of) >= 200
    assert len(lexicon.classes) == 4
    for counter, twin in ("人名", "個つ"):
        others = lexicon.unlike(lexicon.class_of[counter], counter)
        assert "匹" in others
        assert twin not in others


@support.needs_shared
def test_the_finder_agrees_with_the_treebank():
    finder, found, gold = numerals.Finder(Lexicon.load()), [], []
    for line in (support.SHARED / "probe" / "keyaki-numerals.jsonl").read_text().splitlines():
        sentence = json.loads(line)
        found.append({(each.counter, each.end) for each in finder(sentence["text"])})
        gold.append({(span["counter_start"], span["end"]) for span in sentence["spans"]})
    assert support.f1(found, gold) > 0.85


def test_from_raw_text_to_a_report_with_priming(tmp_path):
    lines = [
        "猫が3匹と犬が２匹いる。一番好きだ。",
        "<script>学生が三十人来た。",
        "猫が3匹と犬が２匹いる。",
    ]
    corpus = support.write(tmp_path / "corpus.txt", [*lines, *["Enough for Spark. " * 10] * 30_000])
    support.kaname("probe", "build", corpus, "--out", tmp_path / "built")
    items = pd.read_parquet(tmp_path / "built" / "items")
    assert sorted(items["correct"]) == ["人", "匹", "匹"]
    tokenizer = made.masked_tokenizer(sorted({*"".join([*lines, *Lexicon.load().class_of])}))
    model = made.saved(tmp_path / "model", made.masked_model(tokenizer), tokenizer)
    tables = run(tmp_path / "built", tmp_path / "run", model, priming=True).tables()
    assert {row["expression"]: row["items"] for row in tables["Priming"]} == {
        "replaced": 2,
        "inserted": 1,
    }
    markup = support.write(
        tmp_path / "a.csv", ["text,correct,wrong", "<script>[MASK],人,匹", "<script>[MASK],匹,人"]
    )
    run(markup, tmp_path / "markup", model)
    assert "&lt;script&gt;[MASK]" in (tmp_path / "markup" / "report.html").read_text()


def test_markup_keeps_its_annotations(tmp_path):
    corpus = support.write(
        tmp_path / "corpus.txt", ['約<num 用法="Q" wrong="匹|冊">3,000人</num>が来た。']
    )
    [item] = api.build_items(corpus, tmp_path / "built", quiet=True).arrow("items").to_pylist()
    assert (item["text"], item["wrong"], item["usage"]) == (
        "約3,000[MASK]が来た。",
        ["匹", "冊"],
        "Q",
    )


def test_tables_follow_the_scores_and_a_second_model_redoes_nothing(
    tmp_path, tiny_masked, tiny_causal, monkeypatch
):
    items = support.minimal_pairs(tmp_path / "items.jsonl", 150)
    run(items, tmp_path / "run", tiny_masked)
    loaded, load = [], Scorer.load
    monkeypatch.setattr(
        Scorer, "load", lambda model, compute: loaded.append(model.name) or load(model, compute)
    )
    tables = run(items, tmp_path / "run", tiny_masked, tiny_causal).tables()
    assert loaded == [tiny_causal]
    scored = pd.read_parquet(tmp_path / "run" / "items")
    right = (
        (scored["correct_logprob"] > scored["wrong_logprob"])
        .groupby([scored["model"], scored["kind"]])
        .sum()
    )
    rows = [row for row in tables["Accuracy by kind"] if row["model"] != "frequency only"]
    assert {(row["model"], row["kind"]): row["right"] for row in rows} == right.to_dict()
    assert scored["id"].tolist() == [str(n) for n in range(150)] * 2
    paired = tables["Paired tests"][0]
    assert (
        paired["only first"] - paired["only second"]
        == right[tiny_masked].sum() - right[tiny_causal].sum()
    )


def test_an_unfinished_build_is_not_read_as_items(tiny_masked, tmp_path):
    with pytest.raises(KanameError, match="no numeral"):
        api.build_items(support.write(tmp_path / "a.txt", ["猫がいる。"]), tmp_path / "built")
    with pytest.raises(KanameError, match="has not finished"):
        run(tmp_path / "built", tmp_path / "run", tiny_masked)


def test_mixed_precision_changes_no_verdict(monkeypatch):
    """Half of the answers have nearly the same embedding as another, so float16 ties them."""
    tokenizer = made.masked_tokenizer()
    model = made.masked_model(tokenizer, initializer_range=0.2)
    first, second = tokenizer.convert_tokens_to_ids(["a", "b"])
    weights = model.get_output_embeddings().weight.data
    weights[second] = weights[first] + 1e-4 * torch.randn(weights.shape[1])
    items = [
        Item(f"{left} [MASK] {right}", "a", [wrong])
        for left, right, wrong in itertools.product("cdefghijkl", "mnopqrstuv", "bc")
    ]

    def get_verdicts(dtype):
        return [
            row["right"]
            for row in score(Scorer(copy.deepcopy(model), tokenizer, Compute(dtype)), items)
        ]

    expected = get_verdicts("float32")
    assert get_verdicts("mixed") == expected
    monkeypatch.setattr("kaname.probing.scorer.ERROR_MULTIPLE", -1)
    assert get_verdicts("mixed") != expected


def test_items_in_many_parts_give_the_results_of_one(tiny_masked, tmp_path, monkeypatch):
    items = support.minimal_pairs(tmp_path / "items.jsonl", 300)
    with items.open("a") as file:
        file.write('{"text": "a [MASK]", "correct": "ж", "wrong": "b", "late": "x"}\n')
    expected = run(items, tmp_path / "whole", tiny_masked)
    monkeypatch.setattr("kaname.probing.items.PART_ITEMS", 140)
    actual = run(items, tmp_path / "parts", tiny_masked)
    assert len(actual.parts("items")) == 3
    pd.testing.assert_frame_equal(actual.pandas("items"), expected.pandas("items"), atol=1e-5)
    for title in ("Accuracy", "Accuracy by kind", "Accuracy by late", "How the items were scored"):
        assert actual.tables()[title] == expected.tables()[title]
    assert f"{actual.tables()['Accuracy'][0]['accuracy']:.1%} of 300" in actual.manifest.summary


def test_a_tokenizer_that_knows_few_of_the_pieces_is_refused(tiny_masked):
    with pytest.raises(KanameError, match="unknown to the tokenizer"):
        score(scorer(tiny_masked), [Item("猫 が 3 [MASK] いる 。", "a", ["b"])] * 5)


def test_a_cell_with_a_comma_and_a_space_is_one_candidate(tmp_path):
    path = support.write(tmp_path / "a.csv", ["text,correct,wrong", 'I said [MASK].,so,"oh, dear"'])
    [table] = read_items([str(path)], "utf-8")
    assert table["wrong"].to_pylist() == [["oh, dear"]]

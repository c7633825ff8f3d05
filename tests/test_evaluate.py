import json

import numpy as np
import openpyxl
import pytest
import scipy.stats
from sklearn.metrics import cohen_kappa_score

from kaname import KanameError, statistics
from kaname.paraphrase.evaluate import alignment, ratings, recall, similarity, size
from kaname.paraphrase.evaluate.databases import Database
from kaname.sheets import write_sheet
from kaname.tables import read_rows
from tests import support
from tests.support import write

PUBLISHED = [
    "著者 ||| 作者 ||| 0.5 ||| author, writer",
    "作者 ||| 著者 ||| 0.2 ||| author",
    "著者 ||| 猫 ||| 0.1 ||| , , |||",
    "執筆 者 ||| 著者 ||| 0.05 ||| author",
    "",
    "猫 ||| 犬 ||| 1e-3 ||| pet",
]


@pytest.fixture
def published(tmp_path):
    return Database(str(write(tmp_path / "db.txt", PUBLISHED)), "ja", "score")


def test_pearson_and_wilson_equal_scipys():
    x, y = np.random.default_rng(0).random((2, 50))
    assert statistics.pearson(x, y) == pytest.approx(scipy.stats.pearsonr(x, y).statistic)
    assert statistics.wilson(7, 20) == pytest.approx(
        scipy.stats.binomtest(7, 20).proportion_ci(method="wilson")
    )


def test_the_bootstrap_interval_of_a_mean_is_the_normal_one():
    sample = np.random.default_rng(1).normal(size=400)
    reach = 1.96 * sample.std() / 20
    assert statistics.bootstrap(np.mean, sample) == pytest.approx(
        (sample.mean() - reach, sample.mean() + reach), abs=0.015
    )


@pytest.mark.parametrize(("weights", "power"), [("linear", 1), ("quadratic", 2)])
@pytest.mark.parametrize("levels", [[1, 2, 3, 4], [1, 2, 5]])
def test_kappa_equals_scikit_learns(weights, power, levels):
    generator = np.random.default_rng(0)
    first, noise = generator.choice(levels, (2, 200))
    second = np.where(generator.random(200) < 0.6, first, noise)
    # `labels` keeps an unused rating in the scale, so that distances are those of the values.
    expected = cohen_kappa_score(first, second, labels=range(1, 6), weights=weights)
    assert statistics.weighted_kappa(first, second, power) == pytest.approx(expected)


def test_sizes_of_a_run_and_of_its_export_agree(database, published, tmp_path):
    support.kaname("export", database.url, "--out", tmp_path / "ours.txt")
    done = support.kaname(
        "evaluate",
        "size",
        database.url,
        tmp_path / "ours.txt",
        "--json",
        "--out",
        tmp_path / "size.html",
    )
    run, text = json.loads(done.stdout)["tables"][0]
    assert (
        {s: run[s] for s in ("S", "M", "L", "XL")}
        == {s: text[s] for s in ("S", "M", "L", "XL")}
        == database.manifest.stages["pivot"].facts["sizes"]
    )
    assert run["ALL"] is None
    assert "<svg" in (tmp_path / "size.html").read_text()
    assert list(size.evaluate([published]).contents[0].rows[0].values())[1:] == [2, 3, 4, 4, 5]


def test_a_bad_database_line_is_named(tmp_path):
    database = Database(str(write(tmp_path / "db.txt", [*PUBLISHED, "著者\t作者"])), "ja", "score")
    with pytest.raises(KanameError, match="line 7"):
        list(database.scan())


@pytest.mark.parametrize(
    "lines",
    [
        ["著者\t作者\t執筆者\tauthor", "猫\tネコ"],
        ["phrase;paraphrase", "著者;作者", "著者;執筆者", "作者;執筆者", "猫;ネコ"],
        [
            f"00000{n},1,{flag},1,0,0,0,(),{word},,"
            for n, flag, word in [
                (1, 0, "著者"),
                (1, 0, "作者"),
                (1, 1, "執筆者"),
                (1, 2, "猫"),
                (2, 0, "猫"),
                (2, 0, "ネコ"),
            ]
        ],
    ],
)
def test_recall_and_precision(lines, published, tmp_path):
    groups = recall.read_gold(str(write(tmp_path / "gold.txt", lines)))
    table, curve, _ = recall.evaluate([published], groups, at_hits=2).contents
    row = table.rows[0]
    assert (row["gold pairs"], row["hits"], row["recall"], row["precision"]) == (8, 3, 3 / 8, 3 / 4)
    assert row["precision at 2 hits"] == 1
    assert (curve.series[0].x, curve.series[0].y) == (
        [1, 2, 3, 4, 5],
        [1 / 8, 2 / 8, 2 / 8, 3 / 8, 3 / 8],
    )


def test_half_of_the_groups_and_one_word_pairs(published):
    groups = {1: ["著者", "作者", "執筆者"], 2: ["猫", "犬"]}
    odd, even = (
        recall.evaluate([published], groups, half, 1).contents[0].rows[0]
        for half in ("odd", "even")
    )
    assert (odd["gold pairs"], odd["hits"], odd["precision"]) == (2, 2, 2 / 3)
    assert (even["gold pairs"], even["hits"], even["precision"]) == (2, 1, 1)


def test_equation_2_with_k_chosen_on_the_training_split(published, tmp_path):
    train = [
        ("著者だ", "作者だ", 5),
        ("著者だ", "猫だ", 1),
        ("山だ", "山だ", 5),
        ("執筆者だ", "著者だ", 5),
    ]
    test = [
        ("執筆者が来た", "著者が来た", 4.5),
        ("著者と犬", "猫と作者", 2),
        ("山", "川", 0),
        ("猫だ", "犬だ", 1),
    ]
    header = "data\tsentence_A_Ja\tsentence_B_Ja\trelatedness_score_Ja"
    jsick = write(
        tmp_path / "jsick.tsv",
        [
            header,
            *(
                f"{n}\t{a}\t{b}\t{s}"
                for n, rows in (("train", train[:3]), ("test", test))
                for a, b, s in rows
            ),
        ],
    )
    jsts = [
        str(
            write(
                tmp_path / f"{n}.json",
                [json.dumps(dict(zip(similarity.JSTS, row, strict=True))) for row in rows],
            )
        )
        for n, rows in enumerate((train[:3], test))
    ]
    labels = [row[2] for row in test]
    for files in ([str(jsick)], jsts):
        baseline, found = (
            similarity.evaluate([published], *similarity.read_splits(files)).contents[0].rows
        )
        assert baseline["Pearson"] == pytest.approx(
            np.corrcoef([6 / 9, 2 / 6, 0, 2 / 4], labels)[0, 1]
        )
        assert found["k"] == 1
        assert found["Pearson"] == pytest.approx(
            np.corrcoef([6 / 9, 4 / 6, 0, 2 / 4], labels)[0, 1]
        )


def test_phrases_of_several_words_align(published):
    pair = (["執筆", "者", "だ"], ["著者", "です"])
    aligned = similarity.Aligned.of([pair], published.rank({"執筆 者", "著者"}), 7)
    assert [aligned.similarity(k, 1)[0] for k in (3, 4)] == [0, 3 / 5]


def test_the_sheet_holds_all_pairs_of_common_phrases_and_no_source(published, tmp_path):
    other = Database(
        str(
            write(
                tmp_path / "other.txt", ["著者 ||| 筆者 ||| 0.3 ||| a", "犬 ||| 猫 ||| 0.3 ||| a"]
            )
        ),
        "ja",
        "score",
    )
    header, *rows = ratings.draw([published, other])
    assert header == ["phrase", "paraphrase", "rating"]
    assert sorted(rows) == [["著者", word, ""] for word in ("作者", "猫", "筆者")]


@pytest.mark.parametrize("suffix", ["xlsx", "csv", "tsv"])
def test_cells_stay_text_and_come_back_unchanged(suffix, tmp_path):
    texts = ["=1+1", "-a", "1 月", "'s", 'say "x", y', "著者"]
    url = str(tmp_path / f"sheet.{suffix}")
    write_sheet(url, [ratings.COLUMNS, *([text, text, "3"] for text in texts)])
    assert ratings.read_sheet(url) == {(text, text): 3 for text in texts}
    if suffix == "xlsx":
        assert {cell.data_type for cell in openpyxl.load_workbook(url).active["A"]} == {"s"}
    else:
        assert [row[0] for row in read_rows(url)[1:4]] == ["'=1+1", "'-a", "'1 月"]


def test_rated_sheets_give_precision_by_majority(published, tmp_path):
    rated = {"作者": (4, 3, 1), "猫": (1, 4, 2)}
    sheets = [
        write(
            tmp_path / f"{n}.csv",
            [
                "Phrase;Paraphrase;Rating",
                "執筆 者;著者;4",
                *(f"著者;{word};{votes[n]}" for word, votes in rated.items()),
            ],
        )
        for n in range(3)
    ]
    options = [part for sheet in sheets for part in ("--sheet", sheet)]
    done = support.kaname("evaluate", "precision", published.name, *options, "--json")
    [row], agreement = json.loads(done.stdout)["tables"]
    assert (row["rated"], row["precision"]) == (3, 2 / 3)
    assert row["average precision"] == pytest.approx((1 + 2 / 3) / 2)
    assert len(agreement) == 3
    write(sheets[0], ["phrase,paraphrase,rating", "著者,作者,"])
    assert "line 2: the rating is ''" in support.refusal(
        "evaluate", "precision", published.name, *options
    )


def test_a_sheet_never_replaces_a_file(published, tmp_path):
    support.kaname("evaluate", "sheet", published.name, "--out", tmp_path / "sheet.xlsx")
    assert "may hold ratings" in support.refusal(
        "evaluate", "sheet", published.name, "--out", tmp_path / "sheet.xlsx"
    )


def test_aer_against_sure_and_possible_links(tmp_path):
    gold = str(write(tmp_path / "gold", ["1-1 2-2 3?3", "1-2 2p1"]))
    found = str(write(tmp_path / "found", ["0-0 2-2 1-0", "0-1", "5-5"]))
    row = alignment.evaluate(alignment.read_gold(gold, 1), [found]).contents[0].rows[0]
    # |A| = 4, |S| = 3, |A ∩ S| = 2, |A ∩ P| = 3
    assert (row["AER"], row["precision"], row["recall"]) == pytest.approx(
        (100 * 2 / 7, 3 / 4, 2 / 3)
    )
    with pytest.raises(KanameError, match="--gold-base"):
        alignment.read_gold(gold)


@support.needs_shared
def test_the_baselines_of_the_real_data(published):
    folder = support.SHARED / "similarity"
    splits = similarity.read_splits(
        [str(folder / "jsts-train.json"), str(folder / "jsts-valid.json")]
    )
    assert similarity.evaluate([published], *splits).contents[0].rows[0][
        "Pearson"
    ] == pytest.approx(0.597, abs=5e-4)
    assert [len(s.label) for s in similarity.read_splits([str(folder / "jsick.tsv")])] == [
        4500,
        4927,
    ]
    assert 1 in alignment.read_gold(str(support.SHARED / "alignment" / "kftt.gold")).sure  # 0-1

"""Charts, terminal output, intervals and the conclusions that reports draw."""

import json
import re
import sys
from xml.etree import ElementTree

import numpy as np
import pyarrow as pa
import pytest
from scipy import stats

from kaname import statistics
from kaname.probing import report as probe_report
from kaname.report.chart import Chart, Series
from kaname.report.page import Section, Table, render
from kaname.tagging import report as sweep_report
from kaname.tagging.context_report import describe_context
from kaname.tagging.corpus import Corpus
from kaname.tagging.scores import Scheme
from kaname.tagging.windows import Pieces
from kaname_jobs.cli import main, output

CONTROL_TEXT = "a\x1b[2Jb\x9b\x07\x0b\u202e\uffffc"
CONTROL_PATTERN = re.compile("[\x1b\x9b\x07\x0b\u202e\uffff]")


def get_svg_texts(chart):
    return [element.text for element in ElementTree.fromstring(chart.svg()).findall(".//{*}text")]


@pytest.mark.parametrize("count", [14, 17, 300])
@pytest.mark.parametrize("template", ["{}", "{} is a prompt with a name of many words" * 2])
def test_chart_draws_any_number_of_categories(count, template):
    names = [template.format(n, n) for n in range(1, count + 1)]
    texts = get_svg_texts(Chart("x", "y", [Series("", names, [0.5] * count)]))
    assert any(text.startswith(names[0][:10]) for text in texts)
    assert min(count, 30) <= len(texts) < 60


def test_legend_lists_every_series():
    names = ["_hidden", *(f"model {n}" for n in range(30))]
    series = [Series(name, ["a"], [0.5], [(0.4, 0.6)]) for name in names]
    assert set(names) <= set(get_svg_texts(Chart("x", "y", series, joined=False)))


def test_svg_and_page_have_no_control_characters():
    series = [Series(CONTROL_TEXT, [CONTROL_TEXT], [1.0])] * 2
    chart = Chart(CONTROL_TEXT, CONTROL_TEXT, series, title=CONTROL_TEXT)
    assert sum("[2Jb" in text for text in get_svg_texts(chart)) == 6
    section = Section(CONTROL_TEXT, CONTROL_TEXT, [chart, Table([{CONTROL_TEXT: CONTROL_TEXT}])])
    assert not CONTROL_PATTERN.search(render(CONTROL_TEXT, CONTROL_TEXT, [section]))


def test_terminal_output_has_no_control_characters(capsys, monkeypatch):
    rows = [{CONTROL_TEXT: CONTROL_TEXT}]
    output.print_json(rows)
    printed_json = capsys.readouterr().out
    assert json.loads(printed_json) == rows
    output.print_tables(
        [{"title": CONTROL_TEXT, "text": CONTROL_TEXT, "rows": rows, "long": False}]
    )
    output.note(CONTROL_TEXT)
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    output.write_lines([pa.array([CONTROL_TEXT])], None)
    printed = "".join(capsys.readouterr())
    assert printed.count("[2Jb") == 6
    assert not CONTROL_PATTERN.search(printed + printed_json)


def test_piped_lines_are_unchanged(capsys):
    output.write_lines([pa.array([CONTROL_TEXT])], None)
    assert capsys.readouterr().out == CONTROL_TEXT + "\n"


def test_error_messages_have_no_control_characters(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["kaname", "status", str(tmp_path / CONTROL_TEXT)])
    with pytest.raises(SystemExit, match="no kaname run") as error:
        main()
    assert not CONTROL_PATTERN.search(error.value.code)


@pytest.mark.parametrize(
    ("first", "second"), [(1, 7), (7, 1), (0, 5), (4, 4), (81, 37), (900, 990)]
)
def test_mcnemar_equals_the_exact_binomial_test(first, second):
    expected = stats.binomtest(first, first + second).pvalue
    assert statistics.mcnemar(first, second) == pytest.approx(expected)


def test_two_perfect_models_have_an_interval_of_positive_width():
    [table] = probe_report._pairs({"a": np.ones(24), "b": np.ones(24)}).contents
    bound = statistics.Z**2 / (24 + statistics.Z**2)
    assert table.rows[0]["95% interval"] == pytest.approx((-bound, bound))
    assert table.rows[0]["p"] == 1
    assert statistics.mean_interval(np.zeros(24)) is None


@pytest.mark.parametrize("rates", [(0.04, 0.0), (0.02, 0.02), (0.3, 0.1), (0.05, 0.9)])
def test_paired_interval_covers_the_true_difference(rates):
    distribution = stats.multinomial(24, [*rates, 1 - sum(rates)])
    coverage = sum(
        distribution.pmf([first, second, 24 - first - second])
        for first in range(25)
        for second in range(25 - first)
        for low, high in [statistics.compute_paired_interval(first, second, 24)]
        if low <= rates[0] - rates[1] <= high
    )
    assert 0.93 < coverage < 0.9999


def test_probe_and_sweep_both_subtract_the_second_from_the_first():
    def build_result(true_positives):
        counts = np.array([[[count, 10.0, 10.0]] for count in true_positives])
        return sweep_report.Result({}, counts, counts[0], statistics.resampled_totals(counts), [])

    sections = [
        probe_report._pairs({"better": np.ones(40), "worse": np.arange(40) % 2.0}),
        sweep_report._pairs([build_result([10, 9, 8]), build_result([4, 5, 3])]),
    ]
    for section in sections:
        [row] = section.contents[0].rows
        assert row["difference"] == pytest.approx(0.5)
        assert 0 < row["95% interval"][0] < 0.5 < row["95% interval"][1]


@pytest.mark.parametrize(
    ("word_count", "is_correct", "expected"),
    [
        (200, lambda word, size: size >= 2, 2),
        (200, lambda word, size: size >= 0, 0),
        (200, lambda word, size: (size >= 2) | (word >= 50), "cannot tell"),  # one document of four
        (200, lambda word, size: size == 8, "cannot tell"),
        (200, lambda word, size: size < 0, "cannot tell"),
        (8, lambda word, size: size >= 0, "cannot tell"),
    ],
)
def test_context_size_is_reported_only_where_the_sample_supports_it(
    word_count, is_correct, expected
):
    pieces = Pieces.of(pa.array([[[0]] * (word_count // 4)] * 4))
    corpus = Corpus([], np.zeros(4), np.ones(word_count, int), pieces, Scheme.of("X"), np.zeros(0))
    word, side, size = (x.ravel() for x in np.meshgrid(range(word_count), [0, 1], [0, 2, 4, 8]))
    columns = {"word": word, "weight": np.ones(len(word)), "side": side, "size": size}
    cuts = pa.table(columns | {"predicted": is_correct(word, size).astype(int)})
    [row] = next(describe_context([({}, cuts)], corpus)).contents[0].rows
    assert row["left"] == row["right"] == expected

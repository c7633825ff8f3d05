"""A corpus reader gives the clean file's pairs, or a message that names the cause."""

import csv
import gzip
import io
import json
import os
import tarfile
import threading
import zipfile

import openpyxl
import pytest

from kaname import KanameError, ParaphraseSettings, text
from kaname.files import find
from kaname.paraphrase.corpus import tmx
from kaname.paraphrase.corpus.formats import Reader
from kaname.paraphrase.corpus.stages import find_sources
from tests.support import write
from tests.test_corpus_formats import read

SUBJECTS = {
    "en": ["The baker", "My neighbour", "The old fisherman"],
    "ja": ["パン屋は", "隣の人は", "年老いた漁師は"],
    "de": ["Der Bäcker", "Meine Nachbarin", "Der alte Fischer"],
    "zh": ["面包师", "我的邻居", "那个老渔夫"],
    "cs": ["Pekař", "Můj soused", "Starý rybář"],
    "pl": ["Piekarz", "Mój sąsiad", "Stary rybak"],
}
PREDICATES = {
    "en": [
        " opens the window.",
        " is reading a letter.",
        " went to the market.",
        " is very tired.",
    ],
    "ja": ["窓を開ける。", "手紙を読んでいる。", "市場へ行った。", "とても疲れている。"],
    "de": [" öffnet das Fenster.", " liest einen Brief.", " ging zum Markt.", " ist sehr müde."],
    "zh": ["打开了窗户。", "在读一封信。", "去了市场。", "很累。"],
    "cs": [" otevírá okno.", " čte dlouhý dopis.", " šel na tržiště.", " je velmi unavený."],
    "pl": [" otwiera okno.", " czyta długi list.", " poszedł na targ.", " jest bardzo zmęczony."],
}
SENTENCES = {
    language: [subject + predicate for subject in subjects for predicate in PREDICATES[language]]
    for language, subjects in SUBJECTS.items()
}


def make_pairs(pivot_lang="en", lang="ja"):
    return list(zip(SENTENCES[pivot_lang], SENTENCES[lang], strict=True))


PAIRS = make_pairs()


def format_lines(template, pairs=PAIRS):
    return [template.format(n=n, en=en, ja=ja) for n, (en, ja) in enumerate(pairs, 1)]


def join_lines(lines):
    return "".join(f"{line}\n" for line in lines).encode()


def read_notes(path, **overrides):
    settings = ParaphraseSettings.load(**overrides)
    [source] = find_sources(find([str(path)]), settings)
    reader = Reader(source, settings)
    list(reader)
    return " ".join(reader.notes)


def write_tar(path, members):
    with tarfile.open(path, "w:gz") as archive:
        for name, content in members.items():
            info = tarfile.TarInfo(name)
            info.size = len(content)
            archive.addfile(info, io.BytesIO(content))
    return path


def write_tmx(path, units, encoding="utf-8"):
    body = "".join(
        "<tu>"
        + "".join(f'<tuv xml:lang="{tag}"><seg>{seg}</seg></tuv>' for tag, seg in unit.items())
        + "</tu>"
        for unit in units
    )
    document = f'<?xml version="1.0" encoding="{encoding}"?><tmx><body>{body}</body></tmx>'
    path.write_bytes(document.encode(encoding))
    return path


@pytest.mark.parametrize("container", ["directory", "zip", "tar"])
def test_data_files_are_read_and_skipped_files_are_named(container, tmp_path, caplog):
    data_names = ["_part.tsv", "citation_7.txt", "licensed.tsv", "notice.tsv"]
    skipped_names = [".backup.tsv", "LICENSE-MIT", "README.txt", "_SUCCESS", "guide.pdf"]
    members = dict.fromkeys(data_names, join_lines(format_lines("{en}\t{ja}")))
    members |= dict.fromkeys(skipped_names, b"not a corpus")
    if container == "tar":
        path = write_tar(tmp_path / "corpus.tgz", members)
    elif container == "zip":
        with zipfile.ZipFile(path := tmp_path / "corpus.zip", "w") as archive:
            for name, content in members.items():
                archive.writestr(name, content)
    else:
        for name, content in members.items():
            ((path := tmp_path) / name).write_bytes(content)
    assert read(path) == PAIRS * len(data_names)
    report = read_notes(path) if container == "tar" else caplog.text
    assert [name for name in members if repr(name) in report] == skipped_names


def test_other_languages_of_a_parallel_set_are_skipped_and_named(tmp_path, caplog):
    for language in ("de", "en", "ja"):
        write(tmp_path / f"train.{language}", SENTENCES[language])
    assert read(tmp_path) == PAIRS
    assert "train.de" in caplog.text


def test_unread_worksheets_are_named(tmp_path, caplog):
    book = openpyxl.Workbook()
    book.active.append(PAIRS[0])
    book.create_sheet("chapter 2").append(PAIRS[1])
    book.create_sheet("unused")
    book.save(tmp_path / "a.xlsx")
    assert read(tmp_path / "a.xlsx") == PAIRS[:1]
    assert "'chapter 2'." in caplog.text


@pytest.mark.parametrize(
    ("header", "template"),
    [
        (["a\tb\tscore\tfrom\tto"], "{en}\t{ja}\t0.8\thttps://a.test/{n}\thttps://b.test/{n}"),
        ([], "{en}\t{ja}\t0.8\ta.test\tb.test"),
        ([], "{n}\t{en}\t9{n}\t{ja}"),
        ([], "doc-{n}\t2021-03-04\t{ja}\t{en}"),
        (["id\tsource\ttarget"], "s{n}\t{en}\t{ja}"),
        (["en_id\ten\tja_id\tja"], "{n}\t{en}\t{n}\t{ja}"),
        ([], "{n}. {en}\t{ja}"),
        ([], "{n}\t{en} ||| {ja}"),
    ],
)
def test_metadata_is_not_read_as_text(header, template, tmp_path):
    assert read(write(tmp_path / "a.txt", header + format_lines(template))) == PAIRS


def test_a_repeated_header_is_dropped(tmp_path):
    lines = ["English\tJapanese", *format_lines("{en}\t{ja}")]
    assert read(write(tmp_path / "a.tsv", lines * 2)) == PAIRS * 2


@pytest.mark.parametrize(
    ("lines", "settings", "message"),
    [
        (format_lines("{n}\t{ja}"), {}, "--pivot-lang en holds numbers"),
        (format_lines("seg_{n}\t{ja}"), {}, "--pivot-lang en holds numbers, ids"),
        (format_lines("{en}\thttps://a.test/{n}"), {}, "--lang ja holds numbers, ids or URLs"),
        (format_lines("{n}\tnews\t{ja}"), {}, "3 columns.*--columns"),
        (map("\t".join, make_pairs("en", "de")), {}, "--lang ja holds text in another script"),
        (map("\t".join, make_pairs("en", "zh")), {}, "--lang ja holds Chinese"),
        (map("\t".join, make_pairs("zh", "ja")), {}, "--pivot-lang en holds text in another"),
        (map("\t".join, make_pairs("de", "ja")), {}, "--pivot-lang en holds .* identified as de"),
        (map("\t".join, make_pairs("en", "pl")), {"lang": "fr"}, "identified as pl"),
        (map("\t".join, PAIRS), {"lang": "zh", "pretokenized": True}, "holds Japanese"),
    ],
)
def test_a_side_in_the_wrong_language_is_refused(lines, settings, message, tmp_path):
    with pytest.raises(KanameError, match=message):
        read(write(tmp_path / "a.tsv", lines), **settings)


def test_the_language_check_can_be_disabled(tmp_path):
    pairs = make_pairs("ja", "de")
    assert read(write(tmp_path / "a.tsv", map("\t".join, pairs)), check_languages=False) == pairs


@pytest.mark.parametrize(
    ("pairs", "settings"),
    [
        ([("ward", "病棟"), ("surgeon", "外科医"), ("purpose", "目的"), ("ache", "頭痛")] * 9, {}),
        ([(f"Open {app} Studio", f"{app} Studioを開く") for app in ("Visual", "Android")] * 9, {}),
        ([(f"en{n} en{n + 1} en7", f"de{n} de{n + 1} de7") for n in range(99)], {"lang": "de"}),
        ([("1 apple", "1 個"), ("2 apples", "2 個"), ("3 apples", "3 個")], {}),
        (make_pairs("en", "de"), {"lang": "gsw"}),
        (make_pairs("zh", "ja"), {"pivot_lang": "zh", "pretokenized": True}),
    ],
)
def test_unusual_but_valid_corpora_are_unchanged(pairs, settings, tmp_path):
    assert read(write(tmp_path / "a.tsv", map("\t".join, pairs)), **settings) == pairs


@pytest.mark.parametrize("languages", [("en", "ja"), ("ja", "zh"), ("en", "de"), ("pl", "cs")])
@pytest.mark.parametrize("reversed_rows", [range(36), range(12, 24), range(18), [7]])
def test_reversed_rows_are_swapped_and_counted(languages, reversed_rows, tmp_path):
    pairs = make_pairs(*languages) * 3
    lines = ["\t".join(pair[::-1] if n in reversed_rows else pair) for n, pair in enumerate(pairs)]
    path = write(tmp_path / "a.tsv", lines)
    settings = {"pivot_lang": languages[0], "lang": languages[1], "pretokenized": True}
    assert read(path, **settings) == pairs
    assert f"{len(reversed_rows)} of 36 pairs" in read_notes(path, **settings)


def test_a_reversed_row_outside_the_sample_and_a_reversed_block(tmp_path, monkeypatch):
    monkeypatch.setattr(text, "BLOCK_CHARACTERS", 30_000)
    lines = format_lines("{en}\t{ja}") * 100 + format_lines("{ja}\t{en}") * 200
    lines[1] = "\t".join(PAIRS[1][::-1])
    assert read(write(tmp_path / "a.tsv", lines)) == PAIRS * 300


@pytest.mark.parametrize(
    "suffixes", [("ces", "pol"), ("cze", "pl.txt"), ("ces_Latn", "pol_Latn"), ("cs-CZ", "pl-PL")]
)
def test_language_tags_in_file_names_set_the_order(suffixes, tmp_path):
    for suffix, language in zip(suffixes, ("cs", "pl"), strict=True):
        write(tmp_path / f"dev.{suffix}", SENTENCES[language])
    assert read(tmp_path, lang="cs", pivot_lang="pl", check_languages=False) == make_pairs(
        "pl", "cs"
    )


@pytest.mark.parametrize("block_characters", [50, 4_000_000])
@pytest.mark.parametrize("broken_sides", [(0,), (1,), (0, 1)])
def test_tsv_cells_with_line_breaks(broken_sides, block_characters, tmp_path, monkeypatch):
    monkeypatch.setattr(text, "BLOCK_CHARACTERS", block_characters)
    rows = [list(pair) for pair in PAIRS]
    for row in rows[1::3]:
        for side in broken_sides:
            row[side] = f"{row[side][:2]}\n\n{row[side][2:]}"
    with (tmp_path / "a.txt").open("w", newline="") as file:
        csv.writer(file, delimiter="\t").writerows(rows)
    assert read(tmp_path / "a.txt") == list(map(tuple, rows))


def test_a_quotation_that_spans_records_is_text(tmp_path):
    pairs = [("He said:", '"まず'), ('and left."', "去った。"), *PAIRS]
    path = write(tmp_path / "a.tsv", [*map("\t".join, pairs), "malformed"])
    assert read(path) == pairs


def test_spreadsheet_quotes_that_first_appear_late(tmp_path):
    path = write(tmp_path / "a.tsv", format_lines("{en}\t{ja}") * 100 + ['"Say ""no""."\t断れ。'])
    assert read(path)[-1] == ('Say "no".', "断れ。")


@pytest.mark.parametrize("prefix", ["{n}\t", "{n:6}\t", "{n}: ", "{n} ", "utt_{n}\t"])
def test_line_numbers_are_removed(prefix, tmp_path):
    for language in ("en", "ja"):
        write(tmp_path / f"a.{language}", format_lines(f"{prefix}{{{language}}}"))
    assert read(tmp_path) == PAIRS
    assert "removed the number" in read_notes(tmp_path)


def test_line_numbers_that_disagree_are_refused(tmp_path):
    write(tmp_path / "a.en", format_lines("{n}\t{en}")[:-1])
    write(tmp_path / "a.ja", [line for line in format_lines("{n}\t{ja}") if line[0] != "4"])
    with pytest.raises(KanameError, match=r"line 4: .* ids 4 and 5"):
        read(tmp_path)


@pytest.mark.parametrize("names", [("a.ja", "a.en"), ("a.jpn.gz", "a.eng.gz"), ("x.trg", "x.src")])
def test_line_parallel_files_in_a_tar_archive(names, tmp_path):
    members = {"data/extra.tsv": join_lines(format_lines("{en}\t{ja}"))}
    for name, language in zip(names, ("ja", "en"), strict=True):
        content = join_lines(SENTENCES[language])
        members[f"data/{name}"] = gzip.compress(content) if name.endswith(".gz") else content
    assert read(write_tar(tmp_path / "a.tar.gz", members)) == PAIRS * 2


@pytest.mark.parametrize(
    "content",
    [
        json.dumps(PAIRS),
        json.dumps([("ja", "en"), *(pair[::-1] for pair in PAIRS)], indent=2),
        json.dumps([{"translation": {"ja": ja, "en": en}} for en, ja in PAIRS], indent=2),
        "\n".join(map(json.dumps, PAIRS)),
    ],
    ids=["arrays", "header", "objects", "array-per-line"],
)
def test_json_arrays(content, tmp_path):
    assert read(write(tmp_path / "a.json", [content])) == PAIRS


def test_json_columns_are_refused(tmp_path):
    with pytest.raises(KanameError, match="must be strings"):
        read(write(tmp_path / "a.json", [json.dumps(SENTENCES)]))


def test_standard_input(monkeypatch):
    content = join_lines(format_lines("{en}\t{ja}"))
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(content)))
    assert read("-") == PAIRS


def test_named_pipes(tmp_path):
    for language in ("ja", "en"):
        os.mkfifo(path := tmp_path / f"a.{language}")
        threading.Thread(target=write, args=(path, SENTENCES[language]), daemon=True).start()
    assert read(tmp_path / "a.ja", tmp_path / "a.en") == PAIRS


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "shift_jis"])
@pytest.mark.parametrize("control", ["\v", "&#x1F;", "&#11;"])
def test_tmx_control_characters_are_spaces(control, encoding, tmp_path, monkeypatch):
    monkeypatch.setattr(tmx, "CHUNK_BYTES", 47)
    units = [{"en": en.replace(" ", control), "ja": ja} for en, ja in PAIRS]
    path = write_tmx(tmp_path / "a.tmx", units, encoding)
    assert read(path) == PAIRS
    assert f"{sum(en.count(' ') for en, _ in PAIRS)} control characters" in read_notes(path)


@pytest.mark.parametrize("markup", ["<ph>&lt;br/&gt;</ph>", "<ph/>", "<ept>&lt;/li&gt;</ept>"])
def test_tmx_breaks_separate_words(markup, tmp_path):
    path = write_tmx(tmp_path / "a.tmx", [{"en": f"top{markup}bottom", "ja": "上下"}])
    assert read(path) == [("top bottom", "上下")]


@pytest.mark.parametrize("form", ["tmx", "tmx-units", "tsv", "files"])
def test_language_variants_are_selected_or_refused(form, tmp_path):
    unit = {"en": "dragon", "zh-CN": "龙", "zh-TW": "龍"}
    if form == "tmx":
        write_tmx(tmp_path / "a.tmx", [unit])
    elif form == "tmx-units":
        write_tmx(tmp_path / "a.tmx", [{"en": "dragon", t: unit[t]} for t in ("zh-CN", "zh-TW")])
    elif form == "tsv":
        write(tmp_path / "a.tsv", ["\t".join(unit), "\t".join(unit.values())])
    else:
        for tag, segment in unit.items():
            write(tmp_path / f"a.{tag}", [segment])
    for lang, expected in [("zh-CN", "龙"), ("zh_TW", "龍"), ("zh-Hans", "龙")]:
        assert read(tmp_path, lang=lang, pretokenized=True) == [("dragon", expected)]
    with pytest.raises(KanameError, match=r"(?i)zh-cn and zh-tw are the same language"):
        read(tmp_path, lang="zh", pretokenized=True)


def test_tmx_without_the_language_lists_those_it_has(tmp_path):
    path = write_tmx(tmp_path / "a.tmx", [{"en-GB": "bus", "pt-PT": "autocarro"}])
    assert read(path, lang="pt") == [("bus", "autocarro")]
    with pytest.raises(KanameError, match="no segments in pt-BR, only in en-gb, pt-pt"):
        read(path, lang="pt-BR")

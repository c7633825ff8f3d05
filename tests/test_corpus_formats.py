import bz2
import csv
import gzip
import io
import json
import lzma
import tarfile
import zipfile
from xml.sax.saxutils import escape

import pandas as pd
import pytest
import zstandard

from kaname import KanameError, ParaphraseSettings, storage
from kaname.files import find
from kaname.paraphrase.corpus.formats import Reader
from kaname.paraphrase.corpus.stages import find_sources
from tests import support

PAIRS = [
    ("The author is here.", "著者がいる。"),
    ('"Yes," he said; a < b & c.', "「はい」と彼は言った。"),
    ("NULL is a word | too", "NULLも単語だ。"),
]


def read(*names, **settings):
    chosen = ParaphraseSettings.load(**settings)
    sources = find_sources(find([str(name) for name in names]), chosen)
    rows = [
        row for source in sources for block in Reader(source, chosen) for row in block.to_pylist()
    ]
    return [
        (row["pivot"].strip(), row["text"].strip())
        for row in rows
        if not row["dropped"] and row["text"]
    ]


def lines(form, end="\n"):
    return "".join(form.format(en=en, ja=ja) + end for en, ja in PAIRS)


def as_csv(delimiter):
    written = io.StringIO()
    rows = [(n, ja, en) for n, (en, ja) in enumerate(PAIRS)]
    csv.writer(written, delimiter=delimiter).writerows([("id", "Japanese", "English"), *rows])
    return written.getvalue()


def as_tmx():
    units = (
        f'<tu><tuv xml:lang="ja-JP"><seg>{ja}</seg></tuv><tuv xml:lang="EN">'
        f"<seg><bpt>&lt;b&gt;</bpt><hi>{escape(en[:3])}</hi><ept>&lt;/b&gt;</ept>{escape(en[3:])}</seg></tuv></tu>"
        for en, ja in PAIRS
    )
    prolog = '<?xml version="1.0"?><!DOCTYPE tmx SYSTEM "tmx14.dtd">'
    return f"{prolog}<tmx><header/><body>{''.join(units)}</body></tmx>"


TSV = lines("{en}\t{ja}")
FILES = {
    "plain.tsv": TSV,
    "no-last-newline.txt": TSV.strip(),
    "windows.tsv": "\ufeff" + lines("{en}\t{ja}", "\r\n"),
    "reversed.tsv": lines("{ja}\t{en}"),
    "header.tsv": "en\tja\n" + TSV,
    "reversed-header.tsv": "Japanese\tEnglish\n" + lines("{ja}\t{en}"),
    "generic-header.tsv": "source\ttarget\n" + TSV,
    "titled.tsv": "My corpus\n\nEN\tJA\n" + lines("{en}\t{ja}", "\n\n"),
    "padded.tsv": lines("{en}\t{ja}\t\t") + "\t\t\t\n",
    "v2.txt": lines("example.org\t0.75\t{en}\t{ja}"),
    "v3.txt": lines("example.org\texample.jp\t0.75\t{en}\t{ja}"),
    "bitext.txt": lines("{ja} ||| {en}"),
    "tight-bitext.txt": lines("{en}|||{ja}"),
    "comma.csv": as_csv(","),
    "spreadsheet.tsv": as_csv("\t"),
    "semicolon.CSV": as_csv(";"),
    "flat.jsonl": "".join(json.dumps({"ja": ja, "en": en}) + "\n\n" for en, ja in PAIRS),
    "nested.jsonl": "".join(
        json.dumps({"translation": {"en": en, "ja": ja}}) + "\n" for en, ja in PAIRS
    ),
    "memory.tmx": as_tmx(),
}


@pytest.mark.parametrize("name", FILES)
def test_every_form_gives_the_same_pairs(name, tmp_path):
    (tmp_path / name).write_bytes(FILES[name].encode())
    assert read(tmp_path / name) == PAIRS


@pytest.mark.parametrize(
    ("suffix", "codec"), [("gz", gzip), ("xz", lzma), ("bz2", bz2), ("zst", zstandard)]
)
def test_compressed_files(suffix, codec, tmp_path):
    (tmp_path / f"a.tmx.{suffix}").write_bytes(codec.compress(as_tmx().encode()))
    assert read(tmp_path / f"a.tmx.{suffix}") == PAIRS


def test_a_quotation_keeps_its_marks(tmp_path):
    assert read(support.write(tmp_path / "a.tsv", ['"Yes."\tはい。'])) == [('"Yes."', "はい。")]


def test_a_cut_off_download_is_refused(tmp_path):
    (tmp_path / "a.tsv.gz").write_bytes(gzip.compress(TSV.encode() * 50)[:-12])
    with pytest.raises(KanameError, match=r"a\.tsv\.gz"):
        read(tmp_path / "a.tsv.gz")


def test_jparacrawl_as_downloaded(tmp_path):
    (tmp_path / "en-ja").mkdir()
    scored = FILES["v3.txt"] + "a.org\tb.org\t0.51\tPoor.\t悪い。\n"
    for name, content in {
        "LICENSE": "Terms",
        "CITATION": "@misc",
        "en-ja.bicleaner05.txt": scored,
    }.items():
        (tmp_path / "en-ja" / name).write_text(content)
    with tarfile.open(tmp_path / "en-ja.tar.gz", "w:gz") as archive:
        archive.add(tmp_path / "en-ja", "en-ja")
    assert read(tmp_path / "en-ja.tar.gz", min_score=0.75) == PAIRS
    assert len(read(tmp_path / "en-ja.tar.gz")) == 4
    swapped = read(tmp_path / "en-ja", lang="en", pivot_lang="ja", min_score=0.7)
    assert swapped == [pair[::-1] for pair in PAIRS]


@pytest.mark.parametrize("names", [("a.en", "a.ja"), ("a.ja", "a.en"), ("one", "two")])
def test_line_parallel_files(names, tmp_path):
    for name in names:
        (tmp_path / name).write_text(lines("{ja}" if name in ("a.ja", "one") else "{en}"))
    assert read(*(tmp_path / name for name in names)) == PAIRS


def test_an_opus_archive(tmp_path):
    with zipfile.ZipFile(tmp_path / "en-ja.txt.zip", "w") as archive:
        for name, content in {
            "README": "x",
            "c.en-ja.en": lines("{en}"),
            "c.en-ja.ja": lines("{ja}"),
            "c.en-ja.ids": "1",
        }.items():
            archive.writestr(name, content)
    assert read(tmp_path / "en-ja.txt.zip") == PAIRS


@pytest.mark.parametrize(
    ("name", "method"), [("a.xlsx", "to_excel"), ("a.parquet.gzip", "to_parquet")]
)
def test_tables_as_pandas_saves_them(tmp_path, name, method):
    getattr(pd.DataFrame(PAIRS, columns=["English", "Japanese"]), method)(tmp_path / name)
    assert read(tmp_path / name) == PAIRS


def test_parquet_by_column_names(tmp_path):
    pd.DataFrame(PAIRS, columns=["a", "b"]).to_parquet(tmp_path / "flat.parquet")
    pd.DataFrame({"translation": [{"ja": ja, "en": en} for en, ja in PAIRS]}).to_parquet(
        tmp_path / "nested.parquet"
    )
    assert (
        read(tmp_path / "flat.parquet", columns="a,b") == read(tmp_path / "nested.parquet") == PAIRS
    )
    with pytest.raises(KanameError, match=r"only a, b.*--columns"):
        read(tmp_path / "flat.parquet")


@pytest.mark.parametrize("in_memory", [False, True])
def test_globs_and_folders(in_memory, tmp_path):
    folder = f"memory://{tmp_path.name}" if in_memory else str(tmp_path)
    for name, content in {
        "[1].tsv": TSV,
        "deep/2.tsv": TSV,
        "README.md": "x",
        "_SUCCESS": "",
    }.items():
        storage.write(f"{folder}/{name}", content.encode())
    assert read(folder) == read(f"{folder}/**/*.tsv") == PAIRS * 2
    assert read(f"{folder}/[1].tsv", f"{folder}/*.tsv") == PAIRS


def test_reversed_columns_are_seen_within_one_script(tmp_path):
    corpus = support.write(tmp_path / "a.tsv", ["Das ist der Autor.\tThis is the author."] * 3)
    assert read(corpus, lang="de")[0] == ("This is the author.", "Das ist der Autor.")


def test_other_encodings_are_an_option(tmp_path):
    (tmp_path / "a.tsv").write_bytes(TSV.encode("cp932"))
    assert read(tmp_path / "a.tsv", encoding="cp932") == PAIRS
    with pytest.raises(KanameError, match="--encoding"):
        read(tmp_path / "a.tsv")


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.txt", "\njust words\nmore words\n", r"a\.txt, line 2.*en<TAB>ja"),
        ("a.tsv", "a\tb\tあ\n", "3 columns.*--columns"),
        ("a.tsv", "a\tあ\rb\tい\rc\tう\r", "CR alone"),
        ("a.jsonl", '{"en": "a", "ja": "あ"}\n{oops\n', "line 2: not a JSON object"),
        ("a.csv", 'en,ja\n"a,あ\nb,い\n', "bad CSV"),
        ("a.tmx", '<!DOCTYPE t [<!ENTITY a "aaaa">]><tmx>&a;</tmx>', "defines entities"),
        ("a.tsv", "a\t" + "あ" * 21_000_000, "line of over"),
    ],
    ids=range(7),
)
def test_unreadable_files_name_the_cause(name, content, message, tmp_path):
    (tmp_path / name).write_bytes(content.encode())
    with pytest.raises(KanameError, match=message):
        read(tmp_path / name)


def test_unequal_files_are_refused_with_both_counts(tmp_path):
    files = (
        support.write(tmp_path / "a.en", ["a"] * 3),
        support.write(tmp_path / "a.ja", ["あ"] * 2),
    )
    with pytest.raises(KanameError, match=r"has 3 lines but .* has 2"):
        read(*files)

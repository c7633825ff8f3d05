"""Input past a stated limit is refused, and secrets stay out of what is written."""

import bz2
import json
import zipfile

import openpyxl
import pyarrow.parquet as pq
import pytest

from kaname import KanameError, ParaphraseSettings, ProbeSettings, compression, storage, text
from kaname.errors import redact
from kaname.files import find
from kaname.records import read_records
from kaname.run.manifest import Manifest
from kaname.tables import read_rows
from kaname_jobs import api
from tests import support

UNIT = '<tu><tuv lang="en"><seg>{}</seg></tuv><tuv lang="ja"><seg>猫</seg></tuv></tu>'


@pytest.mark.parametrize(
    "lines",
    [
        [
            "a0: &a0 [x, x]",
            *(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}, *a{n}, *a{n}]" for n in range(15)),
        ],
        ["keep: " + "[" * 30 + "]" * 30],
        ["keep: " + "[" * 100_000],
        ["# a comment"] * 100_000,
    ],
)
def test_yaml_that_is_too_large_or_deep(tmp_path, lines):
    with pytest.raises(KanameError, match="past the limits for YAML"):
        ParaphraseSettings.load(None, str(support.write(tmp_path / "settings.yaml", lines)))


def test_files_that_expand_too_far(tmp_path, monkeypatch):
    monkeypatch.setattr(compression, "FREE_BYTES", 1000)
    content = b"a\tb\n" * 1_000_000
    (tmp_path / "a.tsv.bz2").write_bytes(bz2.compress(content))
    with zipfile.ZipFile(tmp_path / "a.zip", "w", zipfile.ZIP_BZIP2) as archive:
        archive.writestr("a.tsv", content)
    for name in ("a.tsv.bz2", "a.zip"):
        with pytest.raises(KanameError, match="expands to over 500 times"):
            read_rows(find([str(tmp_path / name)])[0].url)


def test_a_table_with_an_endless_line(tmp_path, monkeypatch):
    monkeypatch.setattr(text, "MAX_LINE_CHARACTERS", 100)
    with pytest.raises(KanameError, match="a line of over 100 characters"):
        read_rows(str(support.write(tmp_path / "a.csv", ["a," * 100])))


def test_a_sheet_keeps_its_empty_columns_but_not_a_formatted_far_corner(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["word", None, "label"])
    book.active["XFD100000"].number_format = "@"
    book.save(tmp_path / "a.xlsx")
    assert list(filter(None, read_rows(str(tmp_path / "a.xlsx")))) == [["word", "", "label"]]


@pytest.mark.parametrize(
    ("content", "message"),
    [("[" * 100_000, "nested too deeply"), ('[{"a": 1},', "line 1: not a JSON object")],
)
def test_json_that_is_not_json_lines(tmp_path, content, message):
    url = str(support.write(tmp_path / "a.json", [content]))
    with pytest.raises(KanameError, match=message):
        list(read_records(url, "utf-8", [["a"]]))


def test_a_json_list_reads_as_its_lines_would(tmp_path):
    url = str(support.write(tmp_path / "a.json", [json.dumps([{"A": 1}, {"a": 2}], indent=1)]))
    assert list(read_records(url, "utf-8", [["a"]])) == [(1, {"a": 1}), (2, {"a": 2})]


def test_tmx_that_is_too_deep(tmp_path):
    content = "<tmx><body>" + "<hi>" * 5000
    with pytest.raises(KanameError, match="over 100 elements deep"):
        support.build(support.write(tmp_path / "a.tmx", [content]), tmp_path / "run")


def test_tmx_in_a_japanese_encoding(tmp_path):
    content = (
        f'<?xml version="1.0" encoding="Shift_JIS"?><tmx><body>{UNIT.format("cat ①")}</body></tmx>'
    )
    (corpus := tmp_path / "a.tmx").write_bytes(content.encode("cp932"))
    with pytest.raises(KanameError, match="--encoding"):
        support.build(corpus, tmp_path / "run")
    assert support.build(corpus, tmp_path / "run", encoding="cp932").example(1).text == "猫"


def read_decompressed(path):
    if path.read_bytes().startswith(b"PAR1"):
        return str(pq.read_table(path).to_pylist())
    return path.read_text(errors="replace")


@pytest.mark.parametrize("password", ["hunter2", "open hunter2"])
def test_a_password_is_in_no_result_or_report(password, tiny_masked, tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.cached_assets_path", lambda *_: tmp_path)
    root = f"memory://user:{password}@host"
    storage.write(f"{root}/links", b"0-0\n \n\n")
    corpus = support.write(tmp_path / "a.tsv", ["a\tあ"])
    support.build(corpus, tmp_path / "runs/a", pretokenized=True, alignments=f"{root}/links")
    for name in storage.children(tiny_masked):
        storage.write(f"{root}/model/{name}", storage.read(f"{tiny_masked}/{name}"))
    items = support.minimal_pairs(tmp_path / "items.jsonl", 3)
    probed = api.probe_models(items, tmp_path / "runs/b", ProbeSettings(models=f"{root}/model"))
    assert set(probed.pandas("items")["model"]) == {"memory://host/model"}
    written = [path for path in (tmp_path / "runs").rglob("*") if path.is_file()]
    contents = {path: read_decompressed(path) for path in written}
    assert any(
        "memory://host/model" in contents[path] for path in written if path.suffix == ".parquet"
    )
    assert not [path for path in written if "hunter2" in contents[path]]


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("s3://KEY:ab/cd@bucket/a", "s3://bucket/a"),
        (
            "ftp://me:p@ss@host/a and https://h/b?sig=abc&x=1 failed",
            "ftp://host/a and https://h/b failed",
        ),
        ("Cannot read ftp://me:two words@host/a: 530", "Cannot read ftp://host/a: 530"),
        ("ftp://me:12 monkeys@host/a", "ftp://host/a"),
        ("Cannot read https://host/a.tsv?TOKEN: 403", "Cannot read https://host/a.tsv: 403"),
        ("https://TOKEN@host/a", "https://host/a"),
        ("abfs://container/a?sig=abc", "abfs://container/a"),
        ("http://host:80 then ftp://me:pw@host/a", "http://host:80 then ftp://host/a"),
        ("s3://bucket/part-?.tsv", None),
        ("hf://owner/model@main", None),
        ("http://[::1]:8000/model@main", None),
    ],
)
def test_credentials_in_urls_are_redacted(message, expected):
    assert redact(message) == (expected or message)


def test_manifest_redacts_locations_but_not_prompts_or_patterns():
    texts = {
        "prompt": "https://example.org/page?id=7 is my page. Write to me@example.org.",
        "prompts": {"first": {"user": "Summarize https://example.org/?q=1"}},
        "constraint": r"regex:https://example\.org/x?id=[0-9]+",
    }
    manifest = Manifest("sample run", texts | {"endpoint": "http://u:pw@host/v1?KEY"}, [], {}, [])
    assert manifest.settings == texts | {"endpoint": "http://host/v1"}
    manifest = Manifest("sample run", {"constraint": "lark:https://u:pw@host/a.lark"}, [], {}, [])
    assert manifest.settings == {"constraint": "lark:https://host/a.lark"}


def test_settings_made_directly_raise_our_own_error():
    with pytest.raises(KanameError, match="Did you mean 'models'"):
        ProbeSettings(model="a")

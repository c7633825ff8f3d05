"""Building items from mixed markup and raw text, and with a user's lexicon."""

import pytest

from kaname import BuildSettings, KanameError
from kaname.probing.lexicon import Lexicon
from kaname_jobs import api
from tests import support


def build_items(directory, lines, lexicon_lines=None):
    corpus = directory / "corpus.txt"
    if not corpus.exists():
        support.write(corpus, lines)
    lexicon = lexicon_lines and support.write(directory / "lexicon.yaml", lexicon_lines)
    return api.build_items(corpus, directory / "run", BuildSettings(lexicon=lexicon), quiet=True)


def test_markup_does_not_disable_raw_extraction_in_other_sentences(tmp_path):
    lines = ["犬が5匹いた。", "客は<num>4人</num>で、車は2台だ。紙を7枚使った。", "<num>タグの話。"]
    results = build_items(tmp_path, lines)
    assert sorted(results.arrow("items")["correct"].to_pylist()) == sorted("匹人枚")
    assert results.tables()["Dropped"] == [
        {"reason": "unmarked in a sentence with markup", "count": 1}
    ]


@pytest.mark.parametrize("name", ["small-animals", "分類辞"])
def test_class_names_stay_as_typed(tmp_path, name):
    results = build_items(tmp_path, [f'犬が<num class="{name}">5匹</num>'], [f"{name}: [匹, 羽]"])
    [item] = results.arrow("items").to_pylist()
    assert (item["class"], item["wrong"]) == (name, ["羽"])


def test_reordering_classes_rebuilds_the_items(tmp_path):
    classes = ["animals: [匹, 羽]", "things: [匹, 個]"]
    for lexicon_lines, expected in ((classes, "羽"), (classes[::-1], "個")):
        results = build_items(tmp_path, ["犬が5匹いた。"], lexicon_lines)
        assert results.arrow("items")["wrong"].to_pylist() == [[expected]]


def test_a_repeated_yaml_key_is_rejected(tmp_path):
    path = str(support.write(tmp_path / "a.yaml", ["animals: [匹]", "animals: [羽]"]))
    with pytest.raises(KanameError, match="line 2 repeats the key 'animals'"):
        Lexicon.load(path)
    path = str(support.write(tmp_path / "b.yaml", ["wrong-count: 1", "wrong_count: 2"]))
    with pytest.raises(KanameError, match="same setting"):
        BuildSettings.load(None, path)

import random

import numpy as np
import pyarrow as pa
import pytest

from kaname import KanameError
from kaname.paraphrase.align import bitext_file, chain
from kaname.paraphrase.align.model import Model
from kaname.paraphrase.align.symmetrise import grow_diag_final
from tests import support, twins


def align(lines, method="hmm", **options):
    bitext = bitext_file.parse(iter([pa.array(lines)]), "bitext")
    return [
        line
        for block in bitext_file.align(bitext, method, 0.4, **options)
        for line in block.to_pylist()
    ]


def cipher(count, seed, length=(3, 12)):
    """A word-for-word translation in which neighbours sometimes swap, and its true links."""
    generator = random.Random(seed)
    lines, gold = [], []
    for _ in range(count):
        words = generator.sample(range(150), generator.randint(*length))
        order = list(range(len(words)))
        if generator.random() < 0.5:
            order[0], order[1] = order[1], order[0]
        lines.append(
            " ".join(f"s{w}" for w in words) + " ||| " + " ".join(f"t{words[j]}" for j in order)
        )
        gold.append({(j, i) for i, j in enumerate(order)})
    return lines, gold


@pytest.mark.parametrize("seed", range(12))
def test_forward_backward_equals_a_sum_over_all_alignments(seed):
    generator = np.random.default_rng(seed)
    length, givers = (2, 19) if seed == 0 else generator.integers(1, 5, 2)
    emission = generator.random((length, givers)) * (generator.random((length, givers)) < 0.7)
    null, jump = generator.random(length) * 0.3, generator.random(201) + 0.01
    word, giver = np.nonzero(emission)
    trellis = chain.Trellis.empty(20)
    trellis.start[: length + 1] = np.searchsorted(word, range(length + 1))
    trellis.giver[: len(word)], trellis.emission[: len(word)] = giver + 1, emission[word, giver]
    trellis.null_emission[:length] = null
    moves = chain.Moves.of(jump, 20)
    chain.forward_backward(trellis, length, givers, moves)
    expected = np.array(twins.hmm_posteriors(emission, null, lambda distance: jump[100 + distance]))
    assert trellis.posterior[: len(word)] == pytest.approx(expected[word, giver], abs=1e-5)
    # A jump for each link, and one to the end.
    assert moves.jump_counts(201).sum() == pytest.approx(expected.sum() + 1, abs=1e-4)


@pytest.mark.parametrize("sharded", [False, True])
def test_ibm2_equals_its_definition(sharded, monkeypatch):
    if sharded:
        support.shrink(monkeypatch.setattr)
    generator = random.Random(0)
    corpus = [
        [
            [f"{side}{w}" for w in generator.sample(range(12), generator.randint(2, 5))]
            for side in "st"
        ]
        for _ in range(150)
    ]
    best = [
        np.array(
            [np.argmax(row) - 1 for sentence in twins.ibm2(pairs) for row in sentence], np.int32
        )
        for pairs in (corpus, [pair[::-1] for pair in corpus])
    ]
    starts = (np.cumsum([0, *(len(pair[n]) for pair in corpus)], dtype=np.int32) for n in (0, 1))
    expected = grow_diag_final(*starts, *best).format().to_pylist()
    assert align([" ".join(s) + " ||| " + " ".join(t) for s, t in corpus], "ibm2") == expected


@pytest.mark.parametrize("method", ["hmm", "ibm2"])
def test_a_saved_model_aligns_new_text(method, tmp_path, many_shards):
    lines, gold = cipher(1500, seed=1)
    assert support.f1(support.link_sets(align(lines, method, save_to=str(tmp_path))), gold) > 0.98
    new, gold = cipher(3, seed=2)
    found = align([*new, "unheard of ||| never seen"], saved=Model.load(str(tmp_path)))
    assert support.link_sets(found[:3]) == gold


@pytest.mark.parametrize("method", ["hmm", "ibm2"])
def test_a_saved_model_aligns_text_with_swapped_sides(method, tmp_path, many_shards):
    align(cipher(600, seed=1)[0], method, save_to=str(tmp_path))
    model, (lines, _) = Model.load(str(tmp_path)), cipher(50, seed=2)
    expected = [
        {(j, i) for i, j in links} for links in support.link_sets(align(lines, saved=model))
    ]
    swapped = [" ||| ".join(line.split(" ||| ")[::-1]) for line in lines]
    assert support.link_sets(align(swapped, saved=model)) == expected


def test_a_model_of_other_languages_is_refused(tmp_path):
    lines, _ = cipher(200, seed=1)
    align(lines, save_to=str(tmp_path))
    with pytest.raises(KanameError, match="knows only 0% of the tokens of one side"):
        align([line.replace("t", "u") for line in lines], saved=Model.load(str(tmp_path)))


def test_threads_do_not_change_the_links(many_shards):
    lines, _ = cipher(300, seed=3)
    assert align(lines, threads=1) == align(lines, threads=3)


@pytest.mark.parametrize("method", ["hmm", "ibm2"])
def test_long_pairs_do_not_underflow(method):
    lines, gold = cipher(1000, seed=4)
    long_lines, long_gold = cipher(2, seed=5, length=(100, 140))
    found = support.link_sets(align(lines + long_lines, method))
    assert support.f1(found, gold + long_gold) > 0.98
    assert support.f1(found[-2:], long_gold) > 0.95


def test_every_input_line_gets_an_output_line():
    lines, _ = cipher(200, seed=6)
    odd = [
        "",
        "s1 |||",
        "||| t1",
        "s1 s2|||t1 t2",
        "s1\u2028 s2 ||| t1\r t2",
        "s1 " * 1001 + "||| t1",
        "",
    ]
    done = support.kaname("align", "-", input="\n".join(lines + odd) + "\n")
    found = done.stdout.split("\n")[200:-1]
    assert [bool(line) for line in found] == [False, False, False, True, True, False, False]
    assert found[3] == "0-0 1-1"
    assert "1 lines have a side of over 1,000 tokens" in done.stderr


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (["a ||| b", "a\tb"], "line 2: no"),
        (["a ||| b ||| c"], "line 1: several"),
        ([""], "no pair"),
    ],
)
def test_bad_bitext_is_refused(lines, message):
    with pytest.raises(KanameError, match=message):
        align(lines)


def test_a_model_never_replaces_other_files(tmp_path):
    support.write(tmp_path / "thesis.tex", ["precious"])
    assert "other files" in support.refusal(
        "align", "-", "--save-model", tmp_path, input="a ||| b\n"
    )
    assert (tmp_path / "thesis.tex").exists()

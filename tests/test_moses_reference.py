"""Against the outputs of Moses and GIZA++ themselves."""

import lzma

import numpy as np
import pandas as pd
import pytest

from kaname.paraphrase import export
from kaname.paraphrase.align.symmetrise import UNLINKED, grow_diag_final
from tests import support

pytestmark = support.needs_shared
MOSES = support.SHARED / "moses"


def links(name):
    return support.link_sets((MOSES / name).read_text().splitlines())


def exported(database, form):
    return [line for block in export.lines(database, form) for line in block.to_pylist()]


def reference_table():
    return lzma.decompress((MOSES / "phrase-table.xz").read_bytes()).decode().splitlines()


def test_symmetrisation_equals_symal():
    corpus = [line.split("\t") for line in (MOSES / "corpus.tsv").read_text().splitlines()]
    target, source = (
        np.cumsum([0, *(len(p[n].split(" ")) for p in corpus)], dtype=np.int32) for n in (0, 1)
    )
    target_of, source_of = (np.full(side[-1], UNLINKED, np.int32) for side in (source, target))
    for n, (forward, reverse) in enumerate(
        zip(links("forward.links"), links("reverse.links"), strict=True)
    ):
        for j, i in forward:
            source_of[target[n] + i] = j
        for j, i in reverse:
            target_of[source[n] + j] = i
    found = grow_diag_final(source, target, target_of, source_of).format().to_pylist()
    assert support.link_sets(found) == links("grow-diag-final.links")


def test_the_paper_preset_agrees_with_giza(tmp_path, many_shards):
    database = support.build(MOSES / "corpus.tsv", tmp_path, "paper", pretokenized=True)
    assert (
        support.f1(support.link_sets(exported(database, "links")), links("giza-model2.links"))
        > 0.99
    )


@pytest.mark.parametrize("keep", ["corpus,links", "phrase_table"])
def test_the_exported_table_is_moses_own(keep, tmp_path, many_shards):
    given = {"pretokenized": True, "alignments": MOSES / "grow-diag-final.links", "keep": keep}
    found = exported(support.build(MOSES / "corpus.tsv", tmp_path, "paper", **given), "moses")
    assert len(found) == 76_395
    assert [(a, b) for a, b in zip(found, reference_table(), strict=True) if a != b] == []


def test_the_database_is_the_pivot_of_moses_table(tmp_path, many_shards):
    given = {"pretokenized": True, "alignments": MOSES / "grow-diag-final.links"}
    support.build(MOSES / "corpus.tsv", tmp_path, "paper", **given)
    rows = (line.split(" ||| ") for line in reference_table())
    table = pd.DataFrame(
        [(e, f, *map(int, c.split())) for e, f, _, _, c, _ in rows],
        columns=["e", "f", "cf", "ce", "c"],
    )
    table = table[~table["e"].str.contains(r"[\pP\pS]|^[\p{Latin}0-9０-９ ]+$")]
    joined = table.merge(table, on="f").query("e_x != e_y")
    terms = joined["c_x"] / joined["ce_x"] * joined["c_y"] / joined["cf_y"]
    expected = terms.groupby([joined["e_x"], joined["e_y"]]).sum().loc[lambda p: p >= 1e-5]
    found = support.pairs(tmp_path).set_index(["phrase", "paraphrase"])["probability"]
    assert found.to_dict() == pytest.approx(expected.to_dict(), abs=1e-14)

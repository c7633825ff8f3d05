"""The steps of the peer chain that people write themselves. They share no code with kaname."""

import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ESCAPES = str.maketrans(
    {"&": "&amp;", "|": "&#124;", "<": "&lt;", ">": "&gt;", "[": "&#91;", "]": "&#93;"}
)
UNWANTED = r"[\pP\pS]|^[\p{Latin}0-9０-９ ]+$"
ROWS_PER_PRODUCT = 20_000


def mecab() -> None:
    import fugashi
    import ipadic

    tagger = fugashi.GenericTagger(ipadic.MECAB_ARGS + " -Owakati")
    for line in sys.stdin:
        print(tagger.parse(line.rstrip("\n")).translate(ESCAPES))


def clean(repeats: str) -> None:
    seen = set()
    with (
        open("tokens.ja") as japanese,
        open("tokens.en") as english,
        open("clean.ja", "w") as clean_japanese,
        open("clean.en", "w") as clean_english,
    ):
        for ja_line, en_line in zip(japanese, english, strict=True):
            ja, en = ja_line.split(), en_line.lower().split()
            shorter, longer = sorted((len(ja), len(en)))
            pair = (" ".join(ja), " ".join(en))
            if shorter == 0 or longer > 100 or longer > 9 * shorter or pair in seen:
                continue
            if repeats == "drop":
                seen.add(pair)
            print(pair[0], file=clean_japanese)
            print(pair[1], file=clean_english)


def pivot(threshold: str, min_count: str) -> None:
    import numpy as np
    import pyarrow as pa
    import pyarrow.compute as pc
    import pyarrow.csv
    import pyarrow.parquet as pq
    import scipy.sparse

    table = pyarrow.csv.read_csv(
        "phrase-table",
        pyarrow.csv.ReadOptions(autogenerate_column_names=True),
        pyarrow.csv.ParseOptions(delimiter="|", quote_char=False),
        pyarrow.csv.ConvertOptions(include_columns=["f0", "f3", "f12"]),
    )
    ja = pc.utf8_trim_whitespace(table["f0"]).combine_chunks().dictionary_encode()
    en = table["f3"].combine_chunks().dictionary_encode()
    counts = pc.split_pattern(pc.utf8_trim_whitespace(table["f12"]), " ")
    en_count, ja_count, joint = (
        pc.list_element(counts, n).cast(pa.float64()).to_numpy() for n in range(3)
    )
    rows, columns = ja.indices.to_numpy(), en.indices.to_numpy()
    unwanted = pc.match_substring_regex(ja.dictionary, UNWANTED).to_numpy(zero_copy_only=False)
    keep = ~unwanted[rows] & (ja_count >= int(min_count))
    keep &= np.bincount(columns[keep], minlength=len(en.dictionary))[columns] > 1
    rows, columns = rows[keep], columns[keep]
    shape = (len(ja.dictionary), len(en.dictionary))
    outward = scipy.sparse.csr_array(((joint / ja_count)[keep], (rows, columns)), shape)
    back = scipy.sparse.csr_array(((joint / en_count)[keep], (columns, rows)), shape[::-1])
    Path("paraphrases").mkdir()

    def write_block(first: int) -> None:
        product = (outward[first : first + ROWS_PER_PRODUCT] @ back).tocoo()
        # The margin keeps a sum that is the threshold but for rounding.
        kept = (product.data >= float(threshold) * (1 - 1e-12)) & (
            product.row + first != product.col
        )
        block = {
            "phrase": ja.dictionary.take(product.row[kept] + first),
            "paraphrase": ja.dictionary.take(product.col[kept]),
            "probability": product.data[kept],
        }
        pq.write_table(pa.table(block), f"paraphrases/{first}.parquet")

    with ThreadPoolExecutor(pa.cpu_count()) as pool:
        list(pool.map(write_block, range(0, shape[0], ROWS_PER_PRODUCT)))


if __name__ == "__main__":
    {"mecab": mecab, "clean": clean, "pivot": pivot}[sys.argv[1]](*sys.argv[2:])

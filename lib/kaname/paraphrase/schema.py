"""The columns and named sizes of a paraphrase database."""

import pyarrow as pa

SCHEMA = pa.schema(
    {
        "phrase": pa.string(),
        "paraphrase": pa.string(),
        "probability": pa.float64(),
        "pivots": pa.list_(pa.string()),
        "score": pa.float32(),
        "reverse_probability": pa.float64(),
        "phrase_count": pa.int64(),
        "paraphrase_count": pa.int64(),
        "pivot_count": pa.int32(),
        "phrase_line": pa.int64(),
        "paraphrase_line": pa.int64(),
    }
)
SIZES = {"S": 0.2, "M": 0.1, "L": 0.05, "XL": 0.01, "ALL": 1e-5}
ROW_GROUP = 8192  # a look-up decodes one group, or two

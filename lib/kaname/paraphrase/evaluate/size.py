"""Table 2 of the paper: pairs at each named size."""

from collections.abc import Sequence

import numpy as np

from kaname.arrays import values
from kaname.paraphrase.evaluate.databases import Database
from kaname.paraphrase.schema import SIZES
from kaname.report.chart import Chart, Series
from kaname.report.page import Section, Table


def evaluate(databases: Sequence[Database]) -> Section:
    rows, series = [], []
    for database in databases:
        counts = np.zeros(len(SIZES), np.int64)
        for pairs in database.scan():
            counts += [(values(pairs["probability"]) >= least).sum() for least in SIZES.values()]
        sizes = zip(SIZES.items(), counts.tolist(), strict=True)
        known = {size: count for (size, least), count in sizes if least >= database.threshold}
        rows.append({"database": database.name} | {size: known.get(size) for size in SIZES})
        series.append(Series(database.name, list(known), list(known.values())))
    return Section(
        "Size",
        "Exact counts. A size below a run's threshold is left blank.",
        [Table(rows), Chart("size", "pairs", series)],
    )

"""kaname evaluate"""

from typing import TYPE_CHECKING, Annotated, Literal

import typer
from typer import Argument, Option

from kaname_jobs.cli.jobs import OverwriteFile
from kaname_jobs.cli.options import Encoding, Json

if TYPE_CHECKING:
    from kaname.paraphrase.evaluate.databases import Database
    from kaname.report.page import Section

app = typer.Typer(help="Measure databases, side by side, or word links.", no_args_is_help=True)

Databases = Annotated[list[str], Argument(help="Runs, or files in the published `|||` format.")]
Report = Annotated[
    str | None, Option("--out", metavar="FILE", help="Write the tables and plots as an HTML page.")
]
Language = Annotated[str, Option(help="The language of databases that are text files.")]
Ranking = Annotated[Literal["score", "probability"], Option(help="What ranks the pairs of a run.")]
Longest = Annotated[int, Option(min=1, max=8, help="Ignore phrases of more tokens than this.")]


def _open(
    urls: list[str], lang: str = "ja", rank_by: Literal["score", "probability"] = "score"
) -> "list[Database]":
    from kaname.paraphrase.evaluate.databases import Database

    return [Database(url, lang, rank_by) for url in urls]


def _show(
    result: "Section", input_urls: list[str], out: str | None, overwrite: bool, as_json: bool
) -> None:
    from kaname import storage
    from kaname.outputs import check_output, record_output
    from kaname.report.chart import Chart
    from kaname.report.page import Table, render
    from kaname_jobs.cli.output import print_json, print_table, print_text

    tables = [content.rows for content in result.contents if isinstance(content, Table)]
    if as_json:
        curves = [
            chart._asdict() | {"series": [series._asdict() for series in chart.series]}
            for chart in result.contents
            if isinstance(chart, Chart)
        ]
        print_json({"tables": tables, "curves": curves})
    else:
        for rows in tables:
            print_table(rows)
            print()
        print_text(result.text)
    if out:
        page = (
            out
            if out.lower().endswith((".html", ".htm"))
            else f"{out}/{result.title.split()[0].lower()}.html"
        )
        check_output(page, input_urls, overwrite=overwrite)
        storage.write(page, render("Evaluation", "", [result]).encode())
        record_output(page)


@app.command()
def size(
    databases: Databases,
    out: Report = None,
    overwrite: OverwriteFile = False,
    as_json: Json = False,
) -> None:
    """Count the pairs at S, M, L, XL and ALL."""
    from kaname.paraphrase.evaluate.size import evaluate

    _show(evaluate(_open(databases)), databases, out, overwrite, as_json)


@app.command()
def recall(
    databases: Databases,
    gold: Annotated[str, Option(metavar="FILE", help="A pair or group a line, or Sudachi's CSV.")],
    half: Annotated[
        Literal["all", "odd", "even"], Option(help="Judge only the phrases of these groups.")
    ] = "all",
    at_hits: Annotated[
        int | None, Option(min=1, help="Also give precision at so many hits.")
    ] = None,
    max_tokens: Longest = 7,
    rank_by: Ranking = "score",
    lang: Language = "ja",
    encoding: Encoding = "utf-8",
    out: Report = None,
    overwrite: OverwriteFile = False,
    as_json: Json = False,
) -> None:
    """Recall and precision against a list of synonyms, over the top k pairs."""
    from kaname.paraphrase.evaluate.recall import evaluate, read_gold

    opened, groups = _open(databases, lang, rank_by), read_gold(gold, encoding)
    _show(
        evaluate(opened, groups, half, max_tokens, at_hits),
        [*databases, gold],
        out,
        overwrite,
        as_json,
    )


@app.command()
def similarity(
    databases: Databases,
    train: Annotated[
        str, Option(metavar="FILE", help="JSTS's training file, or JSICK's one file.")
    ],
    test: Annotated[str | None, Option(metavar="FILE", help="The pairs to score.")] = None,
    max_tokens: Longest = 7,
    rank_by: Ranking = "score",
    lang: Language = "ja",
    encoding: Encoding = "utf-8",
    out: Report = None,
    overwrite: OverwriteFile = False,
    as_json: Json = False,
) -> None:
    """Pearson of the paper's equation 2 with people's similarity scores."""
    from kaname.paraphrase.evaluate.similarity import evaluate, read_splits

    splits = read_splits([train] if test in (None, train) else [train, str(test)], encoding)
    _show(
        evaluate(_open(databases, lang, rank_by), *splits, max_tokens),
        [*databases, train, test or train],
        out,
        overwrite,
        as_json,
    )


@app.command()
def sheet(
    databases: Databases,
    out: Annotated[str, Option(metavar="FILE", help="A new .xlsx, .csv or .tsv file.")],
    phrases: Annotated[int, Option(min=1, help="How many phrases to draw.")] = 100,
    seed: Annotated[int, Option(min=0)] = 0,
) -> None:
    """Draw pairs for people to rate from 1 to 4, with their source hidden."""
    from kaname import storage
    from kaname.errors import KanameError
    from kaname.outputs import check_not_run_file
    from kaname.paraphrase.evaluate.ratings import SCALE, draw
    from kaname.sheets import write_sheet

    check_not_run_file(out)
    if storage.exists(out):
        raise KanameError(f"{out} exists, and may hold ratings. Give a new name.")
    rows = draw(_open(databases), phrases, seed)
    write_sheet(out, rows)
    drawn = len({row[0] for row in rows[1:]})
    print(f"Wrote {len(rows) - 1:,} pairs of {drawn:,} phrases. Give each rater a copy.\n{SCALE}")


@app.command()
def precision(
    databases: Databases,
    sheets: Annotated[list[str], Option("--sheet", metavar="FILE", help="Once per rater.")],
    rank_by: Ranking = "score",
    encoding: Encoding = "utf-8",
    out: Report = None,
    overwrite: OverwriteFile = False,
    as_json: Json = False,
) -> None:
    """Precision, average precision and kappa from rated sheets."""
    from kaname.paraphrase.evaluate.ratings import evaluate, read_sheet

    rated = {name: read_sheet(name, encoding) for name in sheets}
    _show(
        evaluate(_open(databases, rank_by=rank_by), rated),
        [*databases, *sheets],
        out,
        overwrite,
        as_json,
    )


@app.command()
def alignment(
    links: Annotated[list[str], Argument(help="Files of 0-based links, or runs.")],
    gold: Annotated[str, Option(metavar="FILE", help="`i-j` is sure; `i?j` or `ipj` possible.")],
    gold_base: Annotated[
        int | None, Option(min=0, max=1, help="Default: 1 if the gold never has a 0.")
    ] = None,
    out: Report = None,
    overwrite: OverwriteFile = False,
    as_json: Json = False,
) -> None:
    """AER, precision and recall of the first lines against gold links."""
    from kaname.paraphrase.evaluate.alignment import evaluate, read_gold

    _show(evaluate(read_gold(gold, gold_base), links), [*links, gold], out, overwrite, as_json)

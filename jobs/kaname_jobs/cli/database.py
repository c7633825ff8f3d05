"""kaname lookup and kaname export"""

from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Argument, Option

from kaname.errors import KanameError
from kaname_jobs.cli.jobs import OverwriteFile
from kaname_jobs.cli.options import Encoding, Json, RunUrl

if TYPE_CHECKING:
    from kaname.paraphrase.database import Paraphrase, ParaphraseDB


def lookup(
    url: RunUrl,
    phrases: Annotated[list[str] | None, Argument(help="Raw text.", show_default=False)] = None,
    file: Annotated[str | None, Option(help="More phrases, one a line; - for stdin.")] = None,
    sentence: Annotated[
        bool, Option("--sentence", help="Paraphrase the phrases of each sentence in place.")
    ] = False,
    examples: Annotated[bool, Option("--examples", help="Show corpus sentences too.")] = False,
    top: Annotated[int, Option(min=0, help="Paraphrases per phrase; 0 for all.")] = 10,
    encoding: Encoding = "utf-8",
    as_json: Json = False,
) -> None:
    """Show the paraphrases of phrases, best first, with their pivots."""
    from kaname.paraphrase.database import ParaphraseDB
    from kaname.text import each_line, read_lines
    from kaname_jobs.cli.output import note, print_json, print_table

    database = ParaphraseDB(url)
    listed = each_line(read_lines(file, encoding)) if file else []
    queries = [query.strip() for query in [*(phrases or []), *listed] if query.strip()]
    if not queries:
        raise KanameError("Give a phrase to look up, or --file.")

    found: dict[str, list[tuple[Paraphrase, dict[str, Any]]]]
    if sentence:
        found = {
            query: [
                (r.entry, {"sentence": r.sentence, "start": r.start, "end": r.end})
                for r in database.rewrite(query, top or None)
            ]
            for query in queries
        }
    else:
        entries = database.lookup_many(queries, top or None)
        found = {query: [(entry, {}) for entry in entries[query]] for query in entries}
    rows = [
        {"query": query} | vars(entry) | extra | (_examples(database, entry) if examples else {})
        for query, entries_of_query in found.items()
        for entry, extra in entries_of_query
    ]
    for query in (query for query in found if not found[query]):
        note(f"No paraphrases for {query}")
    if as_json:
        print_json(rows)
        return
    shown = ["phrase", "paraphrase", "score", "probability", "sentence" if sentence else "pivots"]
    shown += ["phrase_example", "paraphrase_example"] * examples
    rows = [row | {"pivots": "; ".join(row["pivots"])} for row in rows]
    print_table([{name: row[name] for name in shown} for row in rows])


def _examples(database: "ParaphraseDB", entry: "Paraphrase") -> dict[str, str]:
    lines = {"phrase_example": entry.phrase_line, "paraphrase_example": entry.paraphrase_line}
    return {name: database.join([database.example(line).text]) for name, line in lines.items()}


def export(
    url: RunUrl,
    form: Annotated[
        Literal["ppdb", "tsv", "solr", "moses", "links", "corpus"],
        Option("--format", help="`ppdb` is the published text format."),
    ] = "ppdb",
    size: Annotated[
        Literal["S", "M", "L", "XL", "ALL"] | None,
        Option(case_sensitive=False, help="For ppdb, tsv and solr. Default: the whole run."),
    ] = None,
    out: Annotated[
        str | None, Option(metavar="FILE", help="Compressed as its name says. Default: stdout.")
    ] = None,
    overwrite: OverwriteFile = False,
) -> None:
    """Write a run's pairs, phrase table, links or tokenised corpus as text."""
    from kaname.outputs import check_output, record_output
    from kaname.paraphrase.database import ParaphraseDB
    from kaname.paraphrase.export import lines
    from kaname.paraphrase.schema import SIZES
    from kaname_jobs.cli.output import note, write_lines

    database = ParaphraseDB(url)
    least = SIZES[size] if size else 0
    if size and least < (threshold := database.manifest.settings["threshold"]):
        note(f"This run stops at {threshold}. For all of size {size}, use --threshold {least}.")
    check_output(out, [url], overwrite=overwrite)
    write_lines(lines(database, form, least), out)
    record_output(out)

"""kaname doctor"""

from typing import Annotated

from typer import Argument, Exit

from kaname_jobs.cli.options import Ape, Json


def doctor(
    url: Annotated[str | None, Argument(help="A folder or bucket to try writing to.")] = None,
    ape: Ape = None,
    as_json: Json = False,
) -> None:
    """Check what each job needs, and name the fix for what is missing."""
    from kaname_jobs.cli.output import print_json, print_table
    from kaname_jobs.doctor import examine

    rows = list(examine(url, ape))
    print_json(rows) if as_json else print_table(rows)
    raise Exit(any(row["state"] == "failed" for row in rows))

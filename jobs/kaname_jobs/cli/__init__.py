"""The `kaname` command. Commands import what they need when they run, to keep `--help` quick."""

import atexit
import gc
import io
import os
import sys
from collections import Counter
from typing import Any

import typer
from typer.core import TyperCommand, TyperOption

from kaname.errors import KanameError
from kaname.report.cells import sanitize_text
from kaname_jobs.cli import (
    align,
    database,
    demo,
    doctor,
    evaluate,
    paraphrase,
    probe,
    runs,
    sample,
    tag,
)
from kaname_jobs.startup import skip_pandas


class StrictCommand(TyperCommand):
    """Refuses a repeated single-value option, of which the parser would keep only the last."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        _, _, parameters = self.make_parser(ctx).parse_args(list(args))
        for option, count in Counter(parameters).items():
            if (
                count > 1
                and isinstance(option, TyperOption)
                and not (option.multiple or option.is_flag)
            ):
                ctx.fail(
                    f"{option.opts[0]} is given {count} times, but takes one value. "
                    "If it takes a list, separate the items with commas."
                )
        return super().parse_args(ctx, args)


app = typer.Typer(
    help="Batch jobs for people who build and study language resources.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in (
    paraphrase.paraphrase,
    align.align,
    database.lookup,
    database.export,
    runs.status,
    runs.clean,
    runs.path,
    doctor.doctor,
    demo.demo,
):
    app.command(cls=StrictCommand)(command)
for group in (evaluate, probe, sample, tag):
    for command_info in group.app.registered_commands:
        command_info.cls = StrictCommand
    app.add_typer(group.app, name=group.__name__.rpartition(".")[2])


@app.callback()
def before_any_command() -> None:
    skip_pandas()


def _skip_final_collection() -> None:
    """It takes a second once torch is loaded. Without it, Triton would report leaked objects."""
    if "triton" not in sys.modules:
        gc.freeze()


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    atexit.register(_skip_final_collection)
    try:
        app(prog_name="kaname")
    except KanameError as error:
        sys.exit(sanitize_text(f"kaname: {error}"))

"""kaname probe"""

from typing import Annotated

import typer
from typer import Argument, Option

from kaname_jobs.cli.jobs import Flags, RayFlags, with_flags
from kaname_jobs.cli.options import Cores, InputEncoding, Inputs, Models, Seed

app = typer.Typer(help="Test language models on minimal pairs.", no_args_is_help=True)


@app.command()
@with_flags
def build(
    flags: Flags,
    corpus: Inputs,
    encoding: InputEncoding = None,
    seed: Seed = None,
    cores: Cores = None,
) -> None:
    """Make counter items from Japanese text, raw or with <num> markup."""
    from kaname.probing.settings import BuildSettings
    from kaname_jobs import probe

    flags.run(probe.build(corpus, flags.settings(BuildSettings)))


@app.command()
@with_flags
def run(
    flags: RayFlags,
    items: Annotated[list[str], Argument(help="Files of items, or runs of `probe build`.")],
    models: Models = None,
    priming: Annotated[
        bool, Option("--priming", help="Also test whether other counters mislead the model.")
    ] = False,
    encoding: InputEncoding = None,
) -> None:
    """Score items with masked or causal models. The same command resumes."""
    from kaname.probing.settings import ProbeSettings
    from kaname_jobs import probe

    flags.run(probe.run(items, flags.settings(ProbeSettings)))

"""kaname sample"""

from typing import Annotated

import typer
from typer import Argument, Option

from kaname.sampling.constraints import KINDS
from kaname_jobs.cli.jobs import RayFlags, with_flags
from kaname_jobs.cli.options import Ape, Encoding, InputEncoding, Json, Model, Models, Seed

app = typer.Typer(help="Generate text that is sure to meet a constraint.", no_args_is_help=True)
Constraint = Annotated[str | None, Option(help=KINDS)]
Prompt = Annotated[str | None, Option(metavar="TEXT", help="The user's message.")]
System = Annotated[str | None, Option(metavar="TEXT", help="The system message.")]
Baseline = Annotated[
    str | None, Option(metavar="TEXT", help="The plain prompt that fidelity is measured against.")
]
Draws = Annotated[int | None, Option(min=1, help="For each prompt.")]


@app.command()
@with_flags
def run(
    flags: RayFlags,
    models: Models = None,
    constraint: Constraint = None,
    prompt: Prompt = None,
    system: System = None,
    prompt_file: Annotated[
        str | None,
        Option("--prompts", metavar="FILE", help="A prompt per line, put at {} in --prompt."),
    ] = None,
    baseline: Baseline = None,
    draws: Draws = None,
    accepted: Annotated[
        int | None, Option(min=1, help="Stop when this many pass, within --draws.")
    ] = None,
    seed: Seed = None,
    endpoint: Annotated[
        str | None, Option(metavar="URL", help="An OpenAI-compatible server that has the model.")
    ] = None,
    allow_truncation: Annotated[
        bool, Option("--allow-truncation", help="Use an endpoint that may apply its own top-k.")
    ] = False,
    ape: Ape = None,
    encoding: InputEncoding = None,
) -> None:
    """Draw sentences, check each, and measure acceptance and fidelity. The same command resumes."""
    from kaname.sampling.settings import SampleSettings
    from kaname_jobs import sample

    settings = flags.settings(SampleSettings)
    if results := flags.run(sample.run(settings)):
        sample.check_targets(settings, results)


@app.command()
@with_flags
def train(
    flags: RayFlags,
    model: Model = None,
    constraint: Constraint = None,
    prompt: Prompt = None,
    system: System = None,
    baseline: Baseline = None,
    draws: Draws = None,
    rounds: Annotated[int | None, Option(min=0, help="Of DPG. Default: 20.")] = None,
    seed: Seed = None,
    ape: Ape = None,
) -> None:
    """Train a proposal that passes more often and stays close to the baseline."""
    from kaname.sampling.settings import ProposalSettings
    from kaname_jobs import sample

    flags.run(sample.train(flags.settings(ProposalSettings)))


@app.command()
def check(
    file: Annotated[str, Argument(help="A text per line; - for stdin.")],
    constraint: Annotated[str, Option(help=KINDS)],
    ape: Ape = None,
    encoding: Encoding = "utf-8",
    as_json: Json = False,
) -> None:
    """Print a verdict, its reason and the text for each line."""

    from kaname.sampling.judge import check_all
    from kaname.text import each_line, read_lines
    from kaname_jobs.cli.output import one_line, print_json

    for text, (state, reason, grades) in check_all(
        each_line(read_lines(file, encoding)), constraint, ape
    ):
        if as_json:
            row = {
                "text": text,
                "accepted": state == "accepted",
                "verdict": state,
                "reason": reason,
            }
            print_json(row | dict(grades), indent=None)
        else:
            print(state, one_line(reason or ""), one_line(text), sep="\t")

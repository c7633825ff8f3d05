"""kaname tag"""

from typing import Annotated, Literal

import typer
from typer import Argument, Option

from kaname_jobs.cli.jobs import OverwriteRun, RayFlags, show, with_flags
from kaname_jobs.cli.options import Encoding, InputEncoding, Inputs, Json, Model, Seed

app = typer.Typer(help="Find how much context a task needs, and tag text.", no_args_is_help=True)
Label = Annotated[
    str | None, Option(metavar="COLUMN", help="A name, a number or a feature. Default: the last.")
]
Word = Annotated[
    str | None,
    Option(
        metavar="COLUMN", help="The words' name or number. Default: the first after any counter."
    ),
]
Scheme = Annotated[
    Literal["auto", "io", "plain"] | None,
    Option(help="How labels form spans: by their B and I markers (default), by runs, or by word."),
]
Layers = Annotated[int | None, Option(min=1, help="Keep only the model's first layers.")]
Overlap = Annotated[
    float | None, Option(help="The share that windows have in common. Default: 0.5.")
]
ReportUrl = Annotated[
    str | None, Option(metavar="URL", help="Also write a report and figures here.")
]


@app.command()
@with_flags
def sweep(
    flags: RayFlags,
    corpus: Inputs,
    model: Model = None,
    lengths: Annotated[str | None, Option(help="In pieces. Default: 64,128,256,512.")] = None,
    folds: Annotated[int | None, Option(help="Default: 10.")] = None,
    epochs: Annotated[str | None, Option(help="One number or several. Default: 4.")] = None,
    overlaps: Annotated[str | None, Option("--overlaps", "--overlap", help="Default: 0.5.")] = None,
    seeds: Annotated[str | None, Option("--seeds", "--seed", help="Default: 0.")] = None,
    word: Word = None,
    label: Label = None,
    scheme: Scheme = None,
    layers: Layers = None,
    encoding: InputEncoding = None,
) -> None:
    """Cross-validate a tagger at several lengths. The same command resumes."""
    from kaname.tagging.settings import SweepSettings
    from kaname_jobs import tag

    flags.run(tag.sweep(corpus, flags.settings(SweepSettings)))


@app.command()
@with_flags
def train(
    flags: RayFlags,
    corpus: Inputs,
    model: Model = None,
    length: Annotated[int | None, Option(help="In pieces. Default: 128.")] = None,
    epochs: Annotated[int | None, Option(help="Default: 4.")] = None,
    overlap: Overlap = None,
    seed: Seed = None,
    word: Word = None,
    label: Label = None,
    layers: Layers = None,
    encoding: InputEncoding = None,
) -> None:
    """Train a tagger on a whole corpus, and save it in the transformers format."""
    from kaname.tagging.settings import TaggerSettings
    from kaname_jobs import tag

    flags.run(tag.train(corpus, flags.settings(TaggerSettings)))


@app.command()
@with_flags
def predict(
    flags: RayFlags,
    model: Annotated[str, Argument(help="A run of `tag train`, or any token classifier.")],
    texts: Inputs,
    format: Annotated[
        Literal["parquet", "conll", "webanno"] | None, Option(help="Written beside Parquet.")
    ] = None,
    word: Word = None,
    pretokenized: Annotated[bool, Option("--pretokenized", help="Split at spaces only.")] = False,
    per_line: Annotated[bool, Option("--per-line", help="Each line is a document.")] = False,
    length: Annotated[int | None, Option(help="Default: the one it was trained at.")] = None,
    overlap: Overlap = None,
    encoding: InputEncoding = None,
) -> None:
    """Label every word of documents of any length."""
    from kaname.tagging.settings import PredictSettings
    from kaname_jobs import tag

    flags.run(tag.label(model, texts, flags.settings(PredictSettings)))


@app.command()
def positions(
    counts: Annotated[list[str], Argument(help="A sweep, or tables of counts by position.")],
    out: ReportUrl = None,
    overwrite: OverwriteRun = False,
    encoding: Encoding = "utf-8",
    as_json: Json = False,
) -> None:
    """Fit P, R and F1 to a word's position in its window."""
    from kaname.tagging.settings import PositionSettings
    from kaname_jobs import tag

    show(tag.by_position(counts, PositionSettings.load(encoding=encoding)), out, as_json, overwrite)


@app.command()
def agree(
    curator: Annotated[str, Argument(help="The accepted annotation: a file, folder or glob.")],
    annotators: Annotated[list[str], Argument(help="The same for each annotator.")],
    word: Word = None,
    label: Label = None,
    scheme: Scheme = "auto",
    out: ReportUrl = None,
    overwrite: OverwriteRun = False,
    encoding: Encoding = "utf-8",
    as_json: Json = False,
) -> None:
    """Score annotators against a curator."""
    from kaname.tagging.settings import CorpusSettings
    from kaname_jobs import tag

    settings = CorpusSettings.load(word=word, label=label, scheme=scheme, encoding=encoding)
    show(tag.agree(curator, annotators, settings), out, as_json, overwrite)

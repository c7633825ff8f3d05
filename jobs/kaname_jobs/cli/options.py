"""Options that mean the same in every command."""

from typing import Annotated, Literal

from typer import Argument, Option

RunUrl = Annotated[str, Argument(metavar="URL", help="A run directory.")]
Json = Annotated[bool, Option("--json", help="Print JSON.")]
Encoding = Annotated[str, Option(help="The encoding of text files.")]
Cores = Annotated[int | None, Option(min=1, help="Cores of this machine to use. Default: all.")]
RayAddress = Annotated[str | None, Option(help="A Ray cluster. Default: one of its own, here.")]
Actors = Annotated[
    int | None, Option(min=0, help="Copies of the model; 0 for no Ray. Default: as many as fit.")
]
GpusPerActor = Annotated[
    float | None, Option(min=0, help="A share of a GPU, or several. Default: 1, if there are any.")
]
Dtype = Annotated[
    Literal["auto", "float32", "bfloat16"] | None,
    Option(help="Default: auto, which is float32 on a CPU and 16 bits on a GPU."),
]
Seed = Annotated[int | None, Option(min=0, help="Default: 0.")]
InputEncoding = Annotated[str | None, Option(help="Of the input. Default: utf-8.")]
Model = Annotated[str | None, Option(help="A hub name, a folder or a URL.")]
Models = Annotated[
    list[str] | None, Option("--model", help="A hub name, a folder or a URL. Repeat it to compare.")
]
Inputs = Annotated[list[str], Argument(help="Files, folders, globs or URLs.")]
Encoder = Annotated[str | None, Option(help="The neural aligner's model. Default: mBERT.")]
Ape = Annotated[str | None, Option(metavar="FOLDER", help="Where APE is. Default: $KANAME_APE.")]

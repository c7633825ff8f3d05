"""kaname align"""

from typing import Annotated, Any, Literal

from typer import Argument, Option

from kaname_jobs.cli.jobs import OverwriteFile
from kaname_jobs.cli.options import (
    Actors,
    Cores,
    Dtype,
    Encoder,
    Encoding,
    GpusPerActor,
    RayAddress,
)


def align(
    bitext: Annotated[str, Argument(help="`source ||| target` lines, tokenised; - for stdin.")],
    out: Annotated[str | None, Option(metavar="FILE", help="Default: stdout.")] = None,
    preset: Annotated[
        Literal["default", "paper"], Option(help="An HMM, or IBM 2 with grow-diag-final.")
    ] = "default",
    threshold: Annotated[
        float, Option(min=0.01, max=0.99, help="The mean posterior that makes an HMM link.")
    ] = 0.5,
    model: Annotated[str | None, Option(metavar="URL", help="Apply a saved model.")] = None,
    save_model: Annotated[str | None, Option(metavar="URL", help="Save the trained model.")] = None,
    aligner: Annotated[
        Literal["hmm", "ibm2", "neural"] | None, Option(help="Default: the preset's.")
    ] = None,
    encoder: Encoder = None,
    encoder_layer: Annotated[int | None, Option(min=0, help="Default: two thirds up.")] = None,
    ray_address: RayAddress = None,
    actors: Actors = None,
    gpus_per_actor: GpusPerActor = None,
    dtype: Dtype = None,
    encoding: Encoding = "utf-8",
    cores: Cores = None,
    overwrite: OverwriteFile = False,
) -> None:
    """Print a line of 0-based `i-j` word links for each line of a bitext."""
    from kaname import storage
    from kaname.errors import KanameError
    from kaname.outputs import check_not_run_file, check_output, is_within, record_output
    from kaname.paraphrase.align import bitext_file, neural
    from kaname.paraphrase.align.bitext import MAX_TOKENS
    from kaname.paraphrase.align.model import Model, check_destination
    from kaname.paraphrase.settings import ParaphraseSettings
    from kaname.text import read_lines
    from kaname.workers import unwatched
    from kaname_jobs.cli.output import note, write_lines
    from kaname_jobs.devices import resolve_compute
    from kaname_jobs.model_workers import Demand, model_workers

    method = aligner or ("neural" if encoder else "ibm2" if preset == "paper" else "hmm")
    if method == "neural" and (model or save_model):
        raise KanameError("The neural aligner is not trained. Name its model with --encoder.")
    if model and save_model:
        raise KanameError("Give --model or --save-model, not both.")
    if save_model:
        check_not_run_file(save_model)
        check_destination(save_model := storage.absolute(save_model))
        if out and is_within(out, save_model):
            raise KanameError(
                f"--out {out} is inside --save-model {save_model}. Give another --out."
            )
    check_output(out, filter(None, [bitext, model, encoder]), overwrite=overwrite)
    saved = Model.load(storage.absolute(model)) if model else None
    pairs = bitext_file.parse(read_lines(bitext, encoding), bitext)
    if skipped := sum(chunk.true_count for chunk in pairs["too_long"].chunks):
        note(f"{skipped:,} lines have a side of over {MAX_TOKENS:,} tokens, and get no links.")
    if method == "neural":
        flags: dict[str, Any] = {"encoder": encoder, "encoder_layer": encoder_layer, "dtype": dtype}
        flags |= {"ray_address": ray_address, "actors": actors, "gpus_per_actor": gpus_per_actor}
        settings = ParaphraseSettings.load(**{k: v for k, v in flags.items() if v is not None})
        found = neural.Encoder.find(settings, resolve_compute(settings, "float32"))
        demand = Demand([found.checkpoint], found.compute, len(pairs) * neural.PIECES_PER_PAIR)
        with model_workers(settings, demand, unwatched) as workers:
            lines = bitext_file.align_neurally(pairs, found, workers)
    else:
        lines = bitext_file.align(
            pairs, method, threshold, saved=saved, save_to=save_model, threads=cores
        )
    write_lines(lines, out)
    record_output(out)

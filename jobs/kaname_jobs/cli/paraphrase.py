"""kaname paraphrase"""

from typing import Annotated, Any

from typer import Option

from kaname_jobs.cli.jobs import RayFlags, with_flags
from kaname_jobs.cli.options import Cores, Encoder, InputEncoding, Inputs


@with_flags
def paraphrase(
    flags: RayFlags,
    corpus: Inputs,
    lang: Annotated[str | None, Option(help="The language to paraphrase. Default: ja.")] = None,
    pivot_lang: Annotated[str | None, Option(help="The other language. Default: en.")] = None,
    threshold: Annotated[
        float | None, Option(help="The lowest probability. Default: 0.01.")
    ] = None,
    pretokenized: Annotated[bool, Option("--pretokenized", help="Split at spaces only.")] = False,
    aligner: Annotated[str | None, Option(help="hmm, ibm2 or neural. Default: hmm.")] = None,
    encoder: Encoder = None,
    alignments: Annotated[
        str | None, Option(metavar="FILE", help="0-based links, paraphrased language first.")
    ] = None,
    model: Annotated[str | None, Option(metavar="URL", help="Align with a saved model.")] = None,
    save_model: Annotated[str | None, Option(metavar="URL", help="Save the aligner.")] = None,
    format: Annotated[str | None, Option(help="Default: detected.")] = None,
    columns: Annotated[
        str | None, Option(metavar="PIVOT,TEXT", help="Column names, or numbers from 1.")
    ] = None,
    encoding: InputEncoding = None,
    min_score: Annotated[float | None, Option(help="The lowest JParaCrawl score to keep.")] = None,
    keep: Annotated[
        str | None, Option(help="Of corpus,links,phrase_table. Default: corpus,links.")
    ] = None,
    cores: Cores = None,
) -> None:
    """Build a paraphrase database from a parallel corpus. The same command resumes."""
    from kaname.paraphrase.settings import ParaphraseSettings

    settings = flags.settings(ParaphraseSettings, aligner=aligner or (encoder and "neural"))
    if flags.dry_run:
        from kaname_jobs import dry_run

        _show_plan(dry_run.plan_paraphrase(corpus, flags.out, settings), flags.as_json)
        return

    from kaname_jobs.api import build_paraphrases

    database = build_paraphrases(corpus, flags.out, settings, overwrite=flags.overwrite)
    from kaname_jobs.cli.output import note

    flags.close(database)
    if not len(database):
        note("No pair passed the filters. Try --set min_count=1, or a lower --threshold.")


def _show_plan(plan: dict[str, Any], as_json: bool) -> None:
    from kaname_jobs.cli.output import print_json, print_table

    if as_json:
        print_json(plan)
        return
    print_table(plan["stages"])
    print(f"\nEstimated from {plan['sampled']:,} of {plan['records']:,} records:")
    print_table(
        [{"figure": name.replace("_", " "), "estimate": n} for name, n in plan["estimates"].items()]
    )

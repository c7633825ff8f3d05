"""kaname status, kaname clean and kaname path"""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from kaname.errors import KanameError, redact
from kaname_jobs.cli.options import Json, RunUrl


def status(url: RunUrl, as_json: Json = False) -> None:
    """Show how far a run has come, and what it holds."""
    from kaname import storage
    from kaname.run.inventory import Inventory
    from kaname.run.lease import live_writer
    from kaname.run.manifest import FINISHED, PENDING, Manifest
    from kaname.run.publication import verify_parts
    from kaname.workers import Threads
    from kaname_jobs.cli.output import print_json, print_table, print_text

    url = storage.absolute(url)
    pending, finished = (Manifest.load(url, name) for name in (PENDING, FINISHED))
    manifest = pending or finished
    if manifest is None:
        raise KanameError(f"There is no kaname run at {url}.")
    if pending:
        state = "running" if live_writer(url) else "failed" if pending.error else "interrupted"
    else:
        inventory = Inventory.load(url, [manifest])
        parts = manifest.get_parts()
        is_whole = storage.all_present(parts) or verify_parts(inventory, Threads(), parts)
        state = "complete" if is_whole else "damaged"
    if as_json:
        print_json({"state": state} | manifest.as_json(url))
        return

    print_text(f"{redact(url)}: {manifest.job}, {state}")
    records = {name: manifest.stages.get(name) for name in manifest.plan}
    print_table(
        [
            {"stage": name, "state": "done" if record else "to do"}
            | {"seconds": record and record.seconds, "MB": record and record.size / 1e6}
            for name, record in records.items()
        ]
    )
    if manifest.error:
        print_text(f"{manifest.error}\nOnce that is put right, the same command resumes it.")
    elif state not in ("complete", "running"):
        print("The same command resumes it.")
    if finished:
        print_text(f"{'The earlier result still stands: ' if pending else ''}{finished.summary}")


def clean(
    url: RunUrl,
    dry_run: Annotated[bool, Option("--dry-run", help="Only show what would be removed.")] = False,
    as_json: Json = False,
) -> None:
    """Remove the trials, models and draws that a run kept from earlier settings."""
    from kaname import storage
    from kaname.run.clean import clean_run
    from kaname_jobs.cli.output import print_json

    cleanup = clean_run(storage.absolute(url), dry_run=dry_run)
    if as_json:
        print_json(cleanup._asdict())
        return
    verb = "Would remove" if dry_run else "Removed"
    print(f"{verb} {cleanup.file_count:,} files ({cleanup.byte_count / 1e6:,.1f} MB).")
    for directory in cleanup.directories:
        print(f"  {directory}/")


def path(
    name: Annotated[
        Literal["script", "standalone", "yarn", "kubernetes", "kuberay"],
        Argument(help="The script to submit, or a cluster profile."),
    ],
) -> None:
    """Print where a file for a cluster is installed."""
    import kaname_conf

    profile = next(Path(kaname_conf.__file__).parent.glob(f"*/{name}.*"), None)
    print(Path(__file__).parents[1] / "__main__.py" if name == "script" else profile)

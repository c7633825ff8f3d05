"""Guards for files that commands write outside a run's stages, such as exports."""

from collections.abc import Iterable
from contextlib import suppress

from kaname import storage
from kaname.content_version import get_cache_url
from kaname.errors import KanameError, redact
from kaname.files import describe
from kaname.run.inventory import INVENTORY, Inventory
from kaname.run.lease import LEASE
from kaname.run.manifest import FINISHED, PENDING, REPORT, WORK, load_manifests

RESERVED_NAMES = (FINISHED, PENDING, LEASE, INVENTORY, REPORT, WORK)


def is_within(url: str, directory: str) -> bool:
    """Whether `url` is `directory` or is under it, after resolving symbolic links."""
    return f"{storage.resolve(url)}/".startswith(f"{storage.resolve(directory)}/")


def check_not_run_file(url: str) -> None:
    """Refuse a `url` that any enclosing run directory reserves or has recorded."""
    for candidate in {storage.absolute(url), storage.resolve(url)}:
        run_url = candidate
        while (run_url := run_url.rpartition("/")[0]) and not run_url.endswith(":/"):
            manifests = []
            with suppress(KanameError):  # unreadable, or another program's manifest.json
                manifests = load_manifests(run_url)
            path = candidate.removeprefix(f"{run_url}/")
            if manifests and (
                path.partition("/")[0] in RESERVED_NAMES
                or path in Inventory.load(run_url, manifests).files
            ):
                raise KanameError(f"{url} belongs to the run at {run_url}. Give another name.")


def check_output(url: str | None, input_urls: Iterable[str], *, overwrite: bool) -> None:
    """Refuse to replace an input or a run's file. `input_urls` are files, directories or runs.

    Any other file needs `overwrite`, unless it is an unmodified output of an earlier command.
    """
    if url is None or url == "-":
        return
    check_not_run_file(url)
    if storage.is_file(url) and describe(url).size != 0:
        _check_not_input(url, input_urls)
        if not (overwrite or storage.exists(_get_marker_url(url))):
            raise KanameError(
                f"{url} exists, and kaname has no record of writing its content. "
                "Give another --out, or pass --overwrite to replace it."
            )


def record_output(url: str | None) -> None:
    with suppress(KanameError):  # without the marker, the next command asks for --overwrite
        if url and storage.is_file(url):
            storage.write(_get_marker_url(url), b"")


def _get_marker_url(url: str) -> str:
    return get_cache_url("outputs", f"{storage.resolve(url)} {describe(url).version}")


def _check_not_input(url: str, input_urls: Iterable[str]) -> None:
    version = describe(url).version
    for input_url in input_urls:
        manifests = []
        with suppress(KanameError):
            manifests = load_manifests(storage.absolute(input_url))
        if not manifests and is_within(url, input_url):
            raise KanameError(f"{url} is an input of this command. Give another --out.")
        for manifest in manifests:
            names = [item.get("url") for item in manifest.inputs]
            names += [manifest.settings.get(name) for name in ("alignments", "user_dictionary")]
            # The version also identifies a corpus that was moved together with its run.
            if any(item.get("version") == version for item in manifest.inputs) or any(
                name and is_within(redact(url), name) for name in names
            ):
                raise KanameError(f"{url} is an input of the run {input_url}. Give another --out.")

"""Compares a command's inputs and settings with those of the run that it would replace."""

import functools
import posixpath
from collections.abc import Sequence
from typing import Any

from kaname import storage
from kaname.errors import KanameError, redact
from kaname.run.inventory import Inventory
from kaname.run.manifest import Manifest

Input = dict[str, Any]


def check_inputs_not_owned(manifest: Manifest, inventory: Inventory) -> None:
    """Refuse an input file or model directory that this command could replace."""
    input_urls = {storage.resolve(item["url"]) for item in manifest.inputs if "url" in item}
    resolve_directory = functools.cache(lambda path: storage.resolve(f"{inventory.url}/{path}"))
    for path in inventory.files:
        directory, name = posixpath.split(path)
        directory_url = redact(resolve_directory(directory))
        urls = {f"{directory_url}/{name}"} | ({directory_url} if directory else set())
        for url in urls & input_urls:
            raise KanameError(
                f"The input {url} belongs to the run at {inventory.url}, so this command would "
                "replace it. Give another --out."
            )


def check_same_inputs(manifest: Manifest, finished: Manifest, url: str) -> None:
    """An input is the same if either its name or its content is."""
    old, new = _select_data_inputs(finished), _select_data_inputs(manifest)
    if _find_unmatched(old, new) or _find_unmatched(new, old):
        raise KanameError(
            f"{url} holds a finished run of other inputs ({_format_names(old)}). Give another "
            "--out, or pass --overwrite (overwrite=True in Python) to replace it. To add a "
            "corpus, name the earlier inputs too."
        )


def describe_changes(manifest: Manifest, finished: Manifest) -> list[str]:
    changes = [
        f"{name}: {finished.settings[name]!r:.60} -> {value!r:.60}"
        for name, value in manifest.settings.items()
        if finished.settings.get(name, value) != value
    ]
    old_versions, new_versions = (
        [_get_version(item) for item in source.inputs] for source in (finished, manifest)
    )
    # Without an origin, a file's recorded version is a timestamp and cannot be compared.
    is_comparable = all("origin" in item for item in finished.inputs if "version" in item)
    if is_comparable and old_versions != new_versions:
        changed = [item for item in manifest.inputs if _get_version(item) not in old_versions]
        changes.append(f"input changed: {_format_names(changed or manifest.inputs)}")
    return changes


def _select_data_inputs(manifest: Manifest) -> list[Input]:
    """A model that a setting names changes like any other setting."""
    is_model_setting = {"model", "models"} & manifest.settings.keys()
    return [item for item in manifest.inputs if not (is_model_setting and "model" in item)]


def _get_version(item: Input) -> Any:
    return item.get("version") or item.get("revision")


def _get_keys(item: Input) -> set[Any]:
    return {item.get("url"), item.get("origin"), item.get("model"), _get_version(item)} - {None, ""}


def _find_unmatched(items: Sequence[Input], others: Sequence[Input]) -> list[Input]:
    other_keys = {key for other in others for key in _get_keys(other)}
    return [item for item in items if not _get_keys(item) & other_keys]


def _format_names(items: Sequence[Input]) -> str:
    names = list(dict.fromkeys(i.get("origin") or i.get("model") or i["url"] for i in items))
    return ", ".join(names[:3]) + (f" and {len(names) - 3:,} more" if len(names) > 3 else "")

"""The files that kaname wrote in a run directory. It deletes or overwrites no others."""

import json
import posixpath
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from kaname import storage
from kaname.content_version import format_validators
from kaname.errors import KanameError
from kaname.run.manifest import REPORT, WORK, Manifest, Record
from kaname.storage import Part
from kaname.workers import Threads

INVENTORY = "kaname-inventory.json"
STORAGE_CONCURRENCY = 16


@dataclass
class Inventory:
    """All paths are relative to `url`. A file is recorded before it is written."""

    url: str
    # Each file's possible checksums: two while it is being replaced, and none under `work/`.
    files: dict[str, list[str]] = field(default_factory=dict)
    # Tasks choose their own file names, so the directory of a running stage is recorded
    # instead, with the files in it that are not kaname's.
    open_directories: dict[str, list[str]] = field(default_factory=dict)
    # What appeared in the directory of a killed stage, with its validators. It may be a user's,
    # so a rerun removes only the files that it writes again, and leaves the rest to `kaname clean`.
    unverified_files: dict[str, str] = field(default_factory=dict)
    # The directories of resumable stages, which only `kaname clean` removes, each with
    # whether the latest command uses it.
    retained_directories: dict[str, bool] = field(default_factory=dict)
    # The finished stages of all earlier commands, by fingerprint.
    records: dict[str, Record] = field(default_factory=dict)

    @staticmethod
    def load(url: str, manifests: Sequence[Manifest]) -> "Inventory":
        inventory = Inventory(url)
        if storage.exists(f"{url}/{INVENTORY}"):
            try:
                inventory = Inventory(url, **json.loads(storage.read(f"{url}/{INVENTORY}")))
                inventory.records = Record.parse_all(url, vars(inventory)["records"])
            except (ValueError, KeyError, TypeError, AttributeError):
                raise KanameError(
                    f"{url}/{INVENTORY} is damaged. Delete it to rebuild it from the manifests."
                ) from None
        else:
            inventory._import_manifests(manifests)
        for manifest in manifests:
            for record in manifest.stages.values():
                parts = record.parts or []
                inventory.add_parts(parts)
                # A later result reuses the names of published parts, so they are not remembered.
                is_published = any(not part.url.startswith(f"{url}/{WORK}/") for part in parts)
                stored = replace(record, parts=None) if is_published else record
                inventory.records.setdefault(record.fingerprint, stored)
        return inventory

    def _import_manifests(self, manifests: Sequence[Manifest]) -> None:
        """Record the stage directories and report of a run that has no inventory."""
        stage_names = {name for manifest in manifests for name in manifest.plan}
        for name in storage.children(f"{self.url}/{WORK}") if manifests else []:
            if (match := re.fullmatch(r"(.+)-[0-9a-f]{16}", name)) and match[1] in stage_names:
                self.open_directories[f"{WORK}/{name}"] = []
                self.retained_directories[f"{WORK}/{name}"] = True
        for manifest in manifests:
            pages = (p for p in manifest.get_parts() if p.url == f"{self.url}/report/index.html")
            self.add_parts(page._replace(url=f"{self.url}/{REPORT}") for page in pages)

    def save(self) -> None:
        content = vars(self) | {"records": Record.serialize_all(self.url, self.records)}
        del content["url"]
        storage.write(f"{self.url}/{INVENTORY}", json.dumps(content).encode())

    def get_path(self, url: str) -> str:
        return url.removeprefix(f"{self.url}/")

    def get_paths(self, parts: Iterable[Part]) -> set[str]:
        return {self.get_path(part.url) for part in parts}

    def select_files(self, directory: str) -> set[str]:
        return {path for path in self.files if path.startswith(f"{directory}/")}

    def add_parts(self, parts: Iterable[Part]) -> None:
        for part in parts:
            path = self.get_path(part.url)
            self.unverified_files.pop(path, None)
            checksums = self.files.setdefault(path, [])
            if not path.startswith(f"{WORK}/") and part.checksum not in checksums:
                checksums.append(part.checksum)

    def open_directory(self, directory: str) -> None:
        self.open_directories[directory] = sorted(self._list(directory).keys() - self.files.keys())

    def close_directory(self, directory: str) -> dict[str, int]:
        """Record the files that were written in `directory`, and return their sizes."""
        foreign_paths = set(self.open_directories.pop(directory))
        sizes = {}
        for path, info in self._list(directory).items():
            validators = format_validators(info)
            is_rewritten = self.unverified_files.get(path, validators) != validators
            if is_rewritten or path not in foreign_paths:
                self.unverified_files.pop(path, None)
                self.files[path], sizes[path] = [], info["size"]
        return sizes

    def recover_open_directories(self) -> None:
        """Record what a killed command left."""
        while self.open_directories:
            directory, foreign_paths = self.open_directories.popitem()
            infos = self._list(directory)
            for path in infos.keys() - self.files.keys() - set(foreign_paths):
                self.unverified_files[path] = format_validators(infos[path])

    def _list(self, directory: str) -> dict[str, dict[str, Any]]:
        infos = storage.list_files(f"{self.url}/{directory}")
        return {f"{directory}/{name}": info for name, info in infos.items()}

    def remove_files(self, paths: Iterable[str]) -> None:
        """Delete recorded files, and the directories that this leaves empty."""
        # A manifest from elsewhere must not be able to name a file outside the run.
        paths = {path for path in paths if ".." not in path.split("/")}
        urls = [f"{self.url}/{path}" for path in paths]
        Threads(STORAGE_CONCURRENCY).map(storage.remove_file, urls, "remove")
        for path in paths:
            del self.files[path]
        directories = {parent for path in paths for parent in get_parents(path)}
        for directory in sorted(directories - {WORK}, reverse=True):
            storage.remove_empty_directory(f"{self.url}/{directory}")


def get_parents(path: str) -> list[str]:
    """The directories that contain a relative `path`, innermost first."""
    parents = []
    while path := posixpath.dirname(path).strip("/"):
        parents.append(path)
    return parents

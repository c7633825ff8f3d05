"""Replaces a run's results without losing a file at any point where the command can be killed.

Each file is recorded, then copied, and only then removed from its former location.
"""

import itertools
import posixpath
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from kaname import storage
from kaname.run.inventory import STORAGE_CONCURRENCY, Inventory
from kaname.run.manifest import WORK, Manifest, Record
from kaname.run.stages import Stage
from kaname.storage import Part
from kaname.workers import Threads, Workers

# Not Parquet, so a directory that holds it fails to read rather than give half a result.
MARKER = "INCOMPLETE"
PRESERVED = "preserved"
Notify = Callable[[str], None]


def verify_parts(inventory: Inventory, workers: Workers, parts: list[Part]) -> bool:
    """Whether each part matches its checksum or is a result that the user has edited."""
    checksums = workers.map(storage.find_checksum, [part.url for part in parts], "verify")
    return all(
        checksum == part.checksum or _is_user_edit(inventory, part.url, checksum)
        for part, checksum in zip(parts, checksums, strict=True)
    )


def _is_user_edit(inventory: Inventory, url: str, checksum: str | None) -> bool:
    """Whether a result holds text that kaname did not write, and that kaname never parses.

    Any other modified file may equally be corrupted, so it is preserved and rebuilt.
    """
    path = inventory.get_path(url)
    if checksum is None or checksum in inventory.files.get(path, []):
        return False
    if path.startswith(f"{WORK}/") or path.endswith((".parquet", "/tables.json")):
        return False
    try:
        return bool(storage.read(url).decode().strip("\0"))
    except UnicodeError:
        return False


class Publisher:
    def __init__(self, inventory: Inventory, previous: Manifest | None, notify: Notify) -> None:
        self._inventory, self._previous, self._notify = inventory, previous, notify
        self._url = inventory.url

    def archive_previous(self, stages: Sequence[Stage], manifest: Manifest) -> None:
        """Copy a resumable stage's result, such as a model, to `work/` before it is replaced."""
        for stage in stages:
            record = self._previous.stages.get(stage.name) if self._previous else None
            if not (record and record.parts and stage.resumable and stage.publish):
                continue
            if record.fingerprint == manifest.stages[stage.name].fingerprint:
                continue
            archived_parts = self._inventory.records[record.fingerprint].parts
            if archived_parts and storage.all_present(archived_parts):
                continue  # by a command that was then killed
            directory = f"{WORK}/{stage.name}-{record.fingerprint}"
            copies = [
                self._accept_edit(part)._replace(url=f"{self._url}/{directory}/{part.name}")
                for part in record.parts
            ]
            self._inventory.add_parts(copies)
            self._inventory.records[record.fingerprint] = replace(record, parts=copies)
            self._inventory.retained_directories.setdefault(directory, False)
            self._inventory.save()
            # An existing copy is older than whatever a killed command left in the result.
            _copy_all(
                (source.url, copy.url)
                for source, copy in zip(record.parts, copies, strict=True)
                if storage.exists(source.url) and not storage.exists(copy.url)
            )
            self._notify(
                f"The previous {stage.publish}/ is kept in {directory}/ until `kaname clean`."
            )

    def copy_results(self, stages: Sequence[Stage], manifest: Manifest) -> dict[str, Record]:
        """Copy new parts into the result directories, and return their stages' new records."""
        records: dict[str, Record] = {}
        sources: dict[Part, Part] = {}
        for stage in stages:
            if stage.publish and (record := manifest.stages.get(stage.name)):
                drafts = record.parts or []
                parts = [p._replace(url=f"{self._url}/{stage.publish}/{p.name}") for p in drafts]
                sources |= {new: old for new, old in zip(parts, drafts, strict=True) if new != old}
                records[stage.name] = replace(record, parts=parts)
        markers = {f"{posixpath.dirname(part.url)}/{MARKER}" for part in sources}
        self._inventory.files |= {self._inventory.get_path(url): [] for url in markers}
        self._inventory.add_parts(sources)
        self._inventory.save()
        for url in markers:
            storage.write(url, b"Run the command again.\n")
        previous_parts = set(self._previous.get_parts() if self._previous else [])
        checksums = _find_checksums(part.url for part in sources)
        _copy_all(
            (sources[part].url, part.url)
            for part, checksum in zip(sources, checksums, strict=True)
            if self._prepare_target(part, checksum, is_unchanged=part in previous_parts)
        )
        return records

    def write_file(self, name: str, content: bytes) -> Part:
        part = Part.from_bytes(f"{self._url}/{name}", content)
        is_unchanged = self._inventory.files.get(name) == [part.checksum]
        self._inventory.add_parts([part])
        self._inventory.save()
        if self._prepare_target(part, storage.find_checksum(part.url), is_unchanged=is_unchanged):
            storage.write(part.url, content)
        return part

    def remove_stale_results(self, current_parts: Sequence[Part]) -> None:
        """Remove the unmodified results of earlier commands, then the markers."""
        inventory = self._inventory
        current_paths = inventory.get_paths(current_parts)
        current_directories = {posixpath.dirname(path) for path in current_paths}
        stale_paths = inventory.files.keys() - inventory.select_files(WORK) - current_paths
        markers = {path for path in stale_paths if posixpath.basename(path) == MARKER}
        paths = sorted(stale_paths - markers)
        checksums = _find_checksums(f"{self._url}/{path}" for path in paths)
        for path, checksum in zip(paths, checksums, strict=True):
            if checksum and checksum not in inventory.files[path]:
                # Among the new results, a reader would take it for one of them.
                if posixpath.dirname(path) in current_directories:
                    self._preserve(path)
                del inventory.files[path]
        inventory.remove_files(inventory.files.keys() & paths)
        inventory.remove_files(markers)
        inventory.files |= {inventory.get_path(p.url): [p.checksum] for p in current_parts}

    def _accept_edit(self, part: Part) -> Part:
        """`part` with the checksum of the user's edit, so that its stage stays reusable."""
        is_edited = _is_user_edit(self._inventory, part.url, storage.find_checksum(part.url))
        return Part.from_bytes(part.url, storage.read(part.url)) if is_edited else part

    def _prepare_target(self, part: Part, checksum: str | None, *, is_unchanged: bool) -> bool:
        """Whether to write `part` over a file with `checksum`, which is first preserved if needed.

        A user's edit stays in place for as long as kaname's own content `is_unchanged`.
        """
        if checksum == part.checksum:
            return False
        if is_unchanged and _is_user_edit(self._inventory, part.url, checksum):
            return False
        path = self._inventory.get_path(part.url)
        if checksum and checksum not in self._inventory.files[path]:
            self._preserve(path)
        return True

    def _preserve(self, path: str) -> None:
        targets = (f"{PRESERVED}/{number}/{path}" for number in itertools.count(1))
        target = next(name for name in targets if not storage.exists(f"{self._url}/{name}"))
        storage.move(f"{self._url}/{path}", f"{self._url}/{target}")
        self._notify(f"Moved {path} to {target}: kaname has no record of writing its content.")


def _find_checksums(urls: Iterable[str]) -> list[str | None]:
    return Threads(STORAGE_CONCURRENCY).map(storage.find_checksum, urls, "verify")


def _copy_all(url_pairs: Iterable[tuple[str, str]]) -> None:
    Threads(STORAGE_CONCURRENCY).map(lambda urls: storage.copy(*urls), url_pairs, "publish")

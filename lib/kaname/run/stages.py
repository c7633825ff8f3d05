"""A job as a list of stages, and which of them a command has to run."""

import json
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import xxhash

from kaname import storage
from kaname.files import File
from kaname.run.manifest import Record
from kaname.storage import Part
from kaname.workers import Workers


class Output(NamedTuple):
    parts: list[Part]
    facts: dict[str, Any]  # small, and plain JSON


class Workplace(NamedTuple):
    """What a stage works with. Unless it is resumable, only its output outlives it."""

    workers: Workers
    folder: str


def part_url(folder: str, *numbers: int) -> str:
    """A name for a part of a result, which sorts in order and which no other result has."""
    fingerprint = folder.rpartition("-")[2]
    return f"{folder}/part-{fingerprint[:8]}{''.join(f'-{n:05}' for n in numbers)}.parquet"


@dataclass(frozen=True)
class Stage:
    name: str
    work: Callable[..., Output]  # takes a Workplace, then the Output of each stage in `after`
    after: tuple[str, ...] = ()
    depends_on: dict[str, Any] = field(default_factory=dict)  # all else that changes its result
    version: int = 1  # raised when the same inputs give other output
    publish: str | None = None  # the folder where users read it
    cached: bool = False  # kept to spare a later command the stages before it
    # Whether to run it despite a matching record, as something that it writes elsewhere has gone.
    redo: bool | Callable[[Record], bool] = False
    resumable: bool = False  # its tasks go through `map_saved`, and stay until `kaname clean`
    selection: Any = None  # which of those tasks to run, where that changes none of their results
    is_optional: bool = False  # if it fails, the other stages' results are still published

    def digest(self, earlier: dict[str, str], *more: Any) -> str:
        depends_on = _remove_locations(self.depends_on)
        identity = [self.name, self.version, depends_on, [earlier[n] for n in self.after]]
        return xxhash.xxh3_64_hexdigest(json.dumps([*identity, *more], sort_keys=True).encode())


def _map_files(value: Any, function: Callable[[File], Any]) -> Any:
    if isinstance(value, File):
        return function(value)
    if isinstance(value, dict):
        return {key: _map_files(item, function) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_map_files(item, function) for item in value]
    return value


def _remove_locations(depends_on: dict[str, Any]) -> Any:
    """Name each file from the directory that all share, so moving that changes no fingerprint."""

    def get_path(file: File) -> str:
        return "/".join(file.url.removeprefix("zip://").split("::")[::-1])

    paths: list[str] = []
    _map_files(depends_on, lambda file: paths.append(get_path(file)))
    prefix_length = os.path.commonprefix(paths).rfind("/") + 1  # noqa: RUF071
    return _map_files(depends_on, lambda f: [get_path(f)[prefix_length:], f.size, f.version])


def fingerprints(stages: Sequence[Stage]) -> dict[str, str]:
    found: dict[str, str] = {}
    for stage in stages:
        selection = [] if stage.selection is None else [stage.selection]
        found[stage.name] = stage.digest(found, *selection)
    return found


class Plan(NamedTuple):
    to_run: list[Stage]
    earlier: dict[str, Record]  # of the stages that need not run


def plan(
    stages: Sequence[Stage],
    records: Sequence[Record],
    is_usable: Callable[[list[Part]], bool],
) -> Plan:
    """Work back from what users read, as far as the nearest stages that are still whole."""
    expected = fingerprints(stages)
    required = {stage.name for stage in stages if stage.publish}
    to_run, earlier = [], {}
    for stage in reversed(stages):
        matches = [record for record in records if record.fingerprint == expected[stage.name]]
        if stage.redo:
            matches = [r for r in matches if callable(stage.redo) and not stage.redo(r)]
        is_required = stage.name in required or bool(stage.redo and not matches)
        stored = (
            record
            for record in matches
            if record.parts is not None
            and (is_usable if is_required else storage.all_present)(record.parts)
        )
        if record := next(stored, None):
            earlier[stage.name] = record
        elif is_required:
            to_run.append(stage)
            required.update(stage.after)
        elif matches:
            earlier[stage.name] = replace(matches[0], parts=None)
    return Plan(to_run[::-1], earlier)

"""What a run directory says of itself. docs/architecture.md describes the format."""

import json
from dataclasses import dataclass, field
from typing import Any

from kaname import storage
from kaname.errors import KanameError, redact
from kaname.storage import Part

FORMAT = 1
FINISHED = "manifest.json"  # the last command that ran to its end
PENDING = "pending.json"  # a command that is running, failed or was killed
REPORT = "report.html"
WORK = "work"
# Text for a model, where a URL is content and not a location that may hold credentials.
TEXT_SETTINGS = ("prompt", "prompts", "system", "baseline")


@dataclass
class Record:
    """A finished stage. Its parts are None once they have been consumed and removed."""

    fingerprint: str
    parts: list[Part] | None
    facts: dict[str, Any]
    started: float
    seconds: float
    size: int  # bytes of output
    scratch: int  # bytes of other files at its end

    @staticmethod
    def serialize_all(url: str, records: "dict[str, Record]") -> dict[str, Any]:
        """Parts are named from the run's root `url`, so a run can be moved or copied."""
        serialized = {key: vars(record).copy() for key, record in records.items()}
        for fields in serialized.values():
            if parts := fields["parts"]:
                fields["parts"] = [[p.removeprefix(f"{url}/"), *rest] for p, *rest in parts]
        return serialized

    @staticmethod
    def parse_all(url: str, serialized: dict[str, Any]) -> "dict[str, Record]":
        records = {key: Record(**fields) for key, fields in serialized.items()}
        for record in records.values():
            if record.parts:
                record.parts = [
                    Part(f"{url}/{path}", size, checksum) for path, size, checksum in record.parts
                ]
        return records


@dataclass
class Manifest:
    job: str
    settings: dict[str, Any]
    inputs: list[dict[str, Any]]
    versions: dict[str, str]
    plan: list[str]
    stages: dict[str, Record] = field(default_factory=dict)
    summary: str = ""
    error: str | None = None

    def __post_init__(self) -> None:
        self.inputs = _redacted(self.inputs)
        self.settings = {
            name: value if _is_text_setting(name, value) else _redacted(value)
            for name, value in self.settings.items()
        }

    def get_parts(self) -> list[Part]:
        return [part for record in self.stages.values() for part in record.parts or []]

    def as_json(self, url: str) -> dict[str, Any]:
        stages = Record.serialize_all(url, self.stages)
        return {"kaname_format": FORMAT} | vars(self) | {"stages": stages}

    def save(self, url: str, name: str) -> None:
        text = json.dumps(self.as_json(url), ensure_ascii=False, indent=1)
        storage.write(f"{url}/{name}", text.encode())

    @staticmethod
    def load(url: str, name: str) -> "Manifest | None":
        if not storage.exists(f"{url}/{name}"):
            return None
        try:
            written = json.loads(storage.read(f"{url}/{name}"))
            if written.pop("kaname_format") > FORMAT:
                raise KanameError(f"{url} was written by a newer kaname. Upgrade to read it.")
            return Manifest(**written | {"stages": Record.parse_all(url, written["stages"])})
        except (ValueError, KeyError, TypeError, AttributeError):
            raise KanameError(f"{url}/{name} is not a kaname manifest, or is damaged.") from None

    @staticmethod
    def finished(url: str) -> "Manifest":
        if manifest := Manifest.load(url, FINISHED):
            return manifest
        if storage.exists(f"{url}/{PENDING}"):
            raise KanameError(f"The run at {url} has not finished. See `kaname status {url}`.")
        raise KanameError(f"There is no kaname run at {url}.")


def load_manifests(url: str) -> list[Manifest]:
    """The unfinished command and the last finished one, where they exist, in that order."""
    return [manifest for name in (PENDING, FINISHED) if (manifest := Manifest.load(url, name))]


def _is_text_setting(name: str, value: Any) -> bool:
    is_regex = name == "constraint" and str(value).partition(":")[0].strip().lower() == "regex"
    return is_regex or name in TEXT_SETTINGS


def _redacted(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _redacted(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_redacted(item) for item in value]
    return redact(value) if isinstance(value, str) else value

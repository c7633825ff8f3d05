"""Where a model is and which revision it has, found without loading it."""

import json
import os
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import xxhash

from kaname import storage
from kaname.errors import KanameError, redact
from kaname.extras import require_extra
from kaname.files import describe
from kaname.models.size import Size
from kaname.results import published
from kaname.run.publication import MARKER
from kaname.run.stages import Workplace
from kaname.workers import Threads, Workers

CONFIG, ADAPTER = "config.json", "adapter_config.json"
_TRAINING_STATE = ("optimizer.", "scheduler.", "rng_state", "training_args.")


@dataclass(frozen=True)
class Checkpoint:
    name: str  # as the user gave it, less any password
    source: str  # a hub name, or the URL of a folder
    revision: str  # a commit, or a digest of the files' names and contents
    on_hub: bool
    size: Size
    base: "Checkpoint | None" = None  # what an adapter adapts

    @staticmethod
    def find(name: str) -> "Checkpoint":
        require_extra("torch", "transformers")
        if not ("://" in name or name.startswith((".", "/", "~")) or os.path.isdir(name)):
            return _on_hub(name)
        url = storage.absolute(published(name, "model"))
        files = _files(url)
        if not {CONFIG, ADAPTER} & set(files):
            raise KanameError(f"{name} holds no model: there is no {CONFIG} in it.")
        if MARKER in files:
            raise KanameError(f"{name} was being written when its run stopped. Run that again.")
        infos = Threads().map(describe, [f"{url}/{file}" for file in files], "hash")
        listing = [[file, info.size, info.version] for file, info in zip(files, infos, strict=True)]
        revision = xxhash.xxh3_128_hexdigest(json.dumps(listing).encode())
        config = _parse(f"{url}/{ADAPTER if ADAPTER in files else CONFIG}")
        name = redact(name)
        if ADAPTER not in files:
            return Checkpoint(name, url, revision, False, Size.of(config))
        base_name, pinned = config["base_model_name_or_path"], config.get("revision")
        base = Checkpoint.find(f"{base_name}@{pinned}" if pinned else base_name)
        return Checkpoint(
            name, url, revision, False, base.size, replace(base, name=redact(base_name))
        )

    @property
    def identity(self) -> str:
        return self.revision + (f"+{self.base.identity}" if self.base else "")

    @property
    def folders(self) -> list[str]:
        return [] if self.on_hub else [self.source]

    def described(self) -> dict[str, Any]:
        location = {} if self.on_hub else {"url": redact(self.source)}
        return {"model": self.name, "revision": self.identity} | location

    def local(self) -> tuple[str, str | None]:
        """The name and revision to give `from_pretrained`. A node fetches a remote folder once."""
        if self.on_hub:
            return self.source, self.revision
        if storage.is_local(self.source):
            return self.source, None
        from filelock import FileLock
        from huggingface_hub import cached_assets_path

        cache = cached_assets_path("kaname", "models")
        with FileLock(cache / f"{self.revision}.lock"):
            if not (cache / self.revision).exists():
                with tempfile.TemporaryDirectory(dir=cache) as scratch:
                    copy(self.source, f"{scratch}/model")
                    os.rename(f"{scratch}/model", cache / self.revision)
        return str(cache / self.revision), None

    def sent_to(self, workers: Workers, staging: str) -> "Checkpoint":
        """A folder that the workers cannot see goes to them by way of `staging`."""
        sent = replace(self, base=self.base and self.base.sent_to(workers, staging))
        try:
            workers.require(*self.folders)
        except KanameError:
            sent = replace(sent, source=f"{staging}/{self.revision}")
            copy(self.source, sent.source)
        return sent


@contextmanager
def reachable(checkpoints: Sequence[Checkpoint], place: Workplace) -> Iterator[list[Checkpoint]]:
    staging = f"{place.folder}/models"
    yield [checkpoint.sent_to(place.workers, staging) for checkpoint in checkpoints]
    storage.remove(staging)


def _on_hub(name: str) -> Checkpoint:
    from huggingface_hub import hf_hub_download

    repository, _, wanted = name.partition("@")
    try:
        config = Path(hf_hub_download(repository, CONFIG, revision=wanted or None))
    except Exception as error:
        reason = str(error).strip().splitlines()[0]
        raise KanameError(
            f"{name} is neither a folder nor a model that the hub will give ({reason})"
        ) from error
    return Checkpoint(name, repository, config.parent.name, True, Size.of(_parse(str(config))))


def _parse(url: str) -> dict[str, Any]:
    with suppress(ValueError):
        return dict(json.loads(storage.read(url)))
    raise KanameError(f"{url} is not valid JSON.")


def _files(url: str) -> list[str]:
    names = (n for n in storage.children(url) if not n.startswith((".", *_TRAINING_STATE)))
    return [name for name in names if storage.is_file(f"{url}/{name}")]


def copy(source: str, target: str) -> None:
    for name in _files(source):
        filesystem, path = storage.locate(f"{source}/{name}")
        with filesystem.open(path) as original, storage.writing(f"{target}/{name}") as copied:
            shutil.copyfileobj(original, copied, 1 << 24)

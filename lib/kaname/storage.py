"""Whole files at any fsspec URL, with checksums."""

import os
import posixpath
import shutil
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import IO, Any, NamedTuple

import xxhash
from fsspec import AbstractFileSystem
from fsspec.core import url_to_fs
from fsspec.implementations.local import LocalFileSystem

from kaname.errors import KanameError

BLOCK_BYTES = 1 << 22


def locate(url: str) -> tuple[AbstractFileSystem, str]:
    try:
        filesystem, path = url_to_fs(url)
    except (ImportError, ValueError) as error:
        raise KanameError(f"Cannot open {url}: {error}") from error
    # Other processes write here too, and fsspec's listings never expire.
    filesystem.invalidate_cache()
    return filesystem, path


def is_local(url: str) -> bool:
    return isinstance(locate(url)[0], LocalFileSystem)


def absolute(url: str | os.PathLike[str]) -> str:
    """The URL in a form that means the same to a process in another directory."""
    url = os.fspath(url)
    return locate(url)[1] if is_local(url) else url.rstrip("/")


def resolve(url: str) -> str:
    """The canonical URL: symbolic links are followed, and a zip member gives its archive."""
    url = url.rpartition("::")[2] if url.startswith("zip://") else url
    if "://" in url and not url.startswith("file://"):
        return url.rstrip("/")
    return os.path.realpath(absolute(url))


@contextmanager
def explained(action: str, url: str) -> Iterator[None]:
    """Name the file in whatever a storage back end raises."""
    try:
        yield
    except KanameError:
        raise
    except Exception as error:
        reason = "no such file" if isinstance(error, FileNotFoundError) else error
        raise KanameError(f"Cannot {action} {url}: {reason}") from error


def damaged(url: str) -> KanameError:
    return KanameError(f"{url} is damaged. Run the job's command again to rebuild it.")


class Part(NamedTuple):
    """A finished file."""

    url: str
    size: int
    checksum: str

    @staticmethod
    def from_bytes(url: str, data: Any) -> "Part":
        return Part(url, len(data), xxhash.xxh3_64_hexdigest(data))

    @property
    def name(self) -> str:
        return posixpath.basename(self.url)

    def read(self) -> bytes:
        data = read(self.url)
        if xxhash.xxh3_64_hexdigest(data) != self.checksum:
            raise damaged(self.url)
        return data

    def is_intact(self) -> bool:
        return find_checksum(self.url) == self.checksum


def compute_checksum(url: str) -> str:
    filesystem, path = locate(url)
    digest = xxhash.xxh3_64()
    with explained("read", url), filesystem.open(path) as stream:
        while block := stream.read(BLOCK_BYTES):
            digest.update(block)
    return digest.hexdigest()


def find_checksum(url: str) -> str | None:
    """None if there is no such file."""
    return compute_checksum(url) if exists(url) else None


def exists(url: str) -> bool:
    filesystem, path = locate(url)
    with explained("reach", url):
        # `filesystem.exists` would take a store that is down for a file that is gone.
        with suppress(FileNotFoundError, NotADirectoryError):
            return bool(filesystem.info(path))
        return False


def is_file(url: str) -> bool:
    filesystem, path = locate(url)
    return bool(filesystem.isfile(path))


def read(url: str) -> bytes:
    filesystem, path = locate(url)
    with explained("read", url):
        data: bytes = filesystem.cat_file(path)
    return data


@contextmanager
def writing(url: str) -> Iterator[IO[bytes]]:
    """A file that appears whole or not at all, so that a task run twice does no harm."""
    filesystem, path = locate(url)
    with explained("write", url):
        if not isinstance(filesystem, LocalFileSystem):
            # Left to itself, fsspec publishes what it has even after an exception.
            upload = filesystem.open(path, "wb", autocommit=False)
            try:
                yield upload
            except BaseException:
                upload.discard()
                raise
            upload.close()
            upload.commit()
        elif os.path.exists(path) and not os.path.isfile(path):  # such as /dev/stdout
            with open(path, "wb") as stream:
                yield stream
        else:
            path = os.path.realpath(path)
            os.makedirs(os.path.dirname(path), exist_ok=True)
            draft = f"{os.path.dirname(path)}/.{uuid.uuid4().hex}.draft"
            try:
                with open(draft, "wb") as stream:
                    yield stream
                os.replace(draft, path)
            finally:
                remove(draft)


def write(url: str, data: Any) -> Part:
    filesystem, path = locate(url)
    if isinstance(filesystem, LocalFileSystem):
        with writing(url) as stream:
            stream.write(data)
    else:
        with explained("write", url):
            filesystem.pipe_file(path, bytes(data))
    return Part.from_bytes(url, data)


def copy(source: str, target: str) -> None:
    """Copy within one store: by a hard link where possible, or on the server."""
    filesystem, path = locate(source)
    with explained("write", target):
        if not isinstance(filesystem, LocalFileSystem):
            filesystem.cp_file(path, locate(target)[1])
            return
        os.makedirs(os.path.dirname(target), exist_ok=True)
        remove_file(target)
        try:
            os.link(path, target)
        except OSError:  # another device, or a filesystem without hard links
            with open(path, "rb") as original, writing(target) as stream:
                shutil.copyfileobj(original, stream, BLOCK_BYTES)


def move(source: str, target: str) -> None:
    copy(source, target)
    remove_file(source)


def children(url: str) -> list[str]:
    """The names in a folder; none if there is no such folder."""
    filesystem, path = locate(url)
    with explained("list", url), suppress(FileNotFoundError, NotADirectoryError):
        found = (child.rstrip("/") for child in filesystem.ls(path, detail=False))
        return sorted(posixpath.basename(child) for child in found if child != path)
    return []


def list_files(url: str) -> dict[str, dict[str, Any]]:
    """fsspec's `info` for every file under a directory, by its path from there."""
    filesystem, path = locate(url)
    with explained("list", url):
        infos = filesystem.find(path, detail=True)
    return {name.removeprefix(f"{path}/"): info for name, info in infos.items()}


def sizes(url: str) -> dict[str, int]:
    return {name: info["size"] for name, info in list_files(url).items()}


def all_present(parts: Sequence[Part]) -> bool:
    """A quick check, by size alone."""
    listed = {folder: sizes(folder) for folder in {posixpath.dirname(part.url) for part in parts}}
    return all(listed[posixpath.dirname(part.url)].get(part.name) == part.size for part in parts)


def remove(url: str) -> None:
    """Delete a file, or a folder with all that it holds."""
    filesystem, path = locate(url)
    with explained("remove", url), suppress(FileNotFoundError):
        if isinstance(filesystem, LocalFileSystem):
            filesystem.rm(path, recursive=True)
            return
        # `rm` would read brackets and stars in the name as a pattern.
        for file in filesystem.find(path):
            filesystem.rm_file(file)
        if filesystem.isdir(path):
            with suppress(OSError):
                filesystem.rmdir(path)


def remove_file(url: str) -> None:
    filesystem, path = locate(url)
    with explained("remove", url), suppress(FileNotFoundError):
        filesystem.rm_file(path)


def remove_empty_directory(url: str) -> None:
    """No-op if `url` is not an empty directory."""
    filesystem, path = locate(url)
    if not children(url) and filesystem.isdir(path):
        with suppress(OSError):
            filesystem.rmdir(path)

"""Files that are compressed as their names say, with a limit on how far they expand."""

import io
import posixpath
import sys
import zipfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import IO, cast

from fsspec.compression import compr
from fsspec.utils import infer_compression

from kaname import storage
from kaname.errors import KanameError

# Real text expands about 5 times. Any file may expand to the first of these.
FREE_BYTES, MAX_EXPANSION = 50_000_000, 500


def _compression(url: str) -> str | None:
    name = url.partition("::")[0].partition("?")[0]
    return "gzip" if name.endswith(".tgz") else infer_compression(name)


def plain_name(url: str) -> str:
    """A file's path without a query or a compression suffix."""
    name = url.partition("::")[0].partition("?")[0]
    if name.endswith(".tgz"):
        return name.removesuffix(".tgz") + ".tar"
    named_so = _compression(url) or name.endswith(".parquet.gzip")  # as pandas's manual has it
    return posixpath.splitext(name)[0] if named_so else name


@contextmanager
def open_bytes(url: str) -> Iterator[IO[bytes]]:
    """Open a file at any URL, decompressing it as its name says. `-` is standard input."""
    if url == "-":
        yield sys.stdin.buffer
        return
    filesystem, path = storage.locate(url)
    if storage.is_local(url) and Path(path).is_fifo():  # some readers go through a file twice
        raise KanameError(f"{url} is a pipe. Give a file, or `-` if --help says that it may be.")
    compression = _compression(url)
    with storage.explained("read", url), filesystem.open(path, compression=compression) as file:
        stored = compression and filesystem.size(path)
        yield cast(IO[bytes], _Limited(file, stored, url)) if stored else file


def decompress_member(stream: IO[bytes], name: str, size: int) -> IO[bytes]:
    """Decompress an archive member of `size` bytes, as its `name` says."""
    if not (compression := _compression(name)):
        return stream
    return cast(IO[bytes], _Limited(compr[compression](stream, mode="rb"), size, name))


def compressing(stream: IO[bytes], url: str) -> AbstractContextManager[IO[bytes]]:
    compression = _compression(url)
    return compr[compression](stream, mode="wb") if compression else nullcontext(stream)


def seekable(stream: IO[bytes]) -> IO[bytes]:
    return stream if stream.seekable() else io.BytesIO(stream.read())


def zip_names(stream: IO[bytes], url: str) -> list[str]:
    members = zipfile.ZipFile(stream).infolist()
    _check(sum(member.file_size for member in members), stream.seek(0, io.SEEK_END), url)
    return sorted(member.filename for member in members)


def _check(expanded: int, stored: int, url: str) -> None:
    if expanded > max(FREE_BYTES, MAX_EXPANSION * stored):
        raise KanameError(
            f"{url} expands to over {MAX_EXPANSION} times its size. If it should, unpack it first."
        )


class _Limited(io.BufferedIOBase):
    def __init__(self, stream: IO[bytes], stored: int, url: str) -> None:
        self._stream, self._stored, self._url = stream, stored, url

    def read(self, size: int | None = -1) -> bytes:
        if size is None or size < 0:
            return b"".join(iter(lambda: self.read(1 << 24), b""))
        data = self._stream.read(size)
        _check(self._stream.tell(), self._stored, self._url)
        return data

    read1 = read

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return self._stream.seekable()

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        return self._stream.seek(offset, whence)

    def tell(self) -> int:
        return self._stream.tell()

"""From the names that a user gives to the files to read, and what identifies their content."""

import math
import posixpath
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from kaname import storage
from kaname.compression import zip_names
from kaname.content_version import compute_version
from kaname.errors import KanameError
from kaname.pipes import spool_pipes
from kaname.skipped import log_skipped

_NOT_CORPUS = re.compile(
    r"""
    # Hidden files and directories, and those of macOS, Spark and Delta Lake.
      (^|/)( \.[^/]* | __MACOSX
           | _(SUCCESS|temporary|delta_log|(common_|spark_)?metadata|(started|committed)_\d+) )(/|$)
    # Documentation, by its whole name: `notices.tsv` and `citation_02.txt` are data.
    | (^|/)(?i:(readme([._-][a-z]{2})?|licen[cs]e|citation|copying|notice)(\.(txt|rst|cff|bib))?)$
    | (^|/)(LICEN[CS]E|COPYING)[._-][A-Z\d.-]+(\.txt)?$
    | (?i:\.(md|pdf))$
    """,
    re.VERBOSE,
)


class File(NamedTuple):
    url: str
    size: int | None
    version: str  # changes when the content does
    origin: str = ""  # the file, directory or glob that the user named


def describe(url: str) -> File:
    stored_url = url.rpartition("::")[2] if url.startswith("zip://") else url
    filesystem, path = storage.locate(stored_url)
    with storage.explained("read", url):
        info = filesystem.info(path)
        return File(url, info.get("size"), compute_version(stored_url, info))


def total_size(files: Sequence[File]) -> float:
    """In bytes as they are stored. A server that gives no size may have any amount."""
    return sum(math.inf if file.size is None else file.size for file in files)


def is_corpus(relative_path: str) -> bool:
    return not _NOT_CORPUS.search(relative_path.removeprefix("./"))


def _select_corpus(container: str, relative_paths: Sequence[str]) -> list[str]:
    """Log the paths that are not corpus files, a skipped directory only once."""
    matches = filter(None, (_NOT_CORPUS.search(p.removeprefix("./")) for p in relative_paths))
    log_skipped(container, *dict.fromkeys(match.string[: match.end()] for match in matches))
    return list(filter(is_corpus, relative_paths))


def find(names: Sequence[str]) -> list[File]:
    """Expand globs, folders and zip archives. A file that is named twice is read once."""
    names = spool_pipes(list(names))
    origins = {member: name for name in names for url in _expand(name) for member in _members(url)}
    return [describe(url)._replace(origin=storage.absolute(name)) for url, name in origins.items()]


def _expand(name: str) -> list[str]:
    url = storage.absolute(name)
    filesystem, path = storage.locate(url)
    if storage.is_file(url):
        return [url]
    with storage.explained("list", url):
        found = [
            file
            for match in ([path] if filesystem.isdir(path) else sorted(filesystem.glob(path)))
            for file in _list_corpus(name, match, sorted(filesystem.find(match)))
        ]
    if not found:
        raise KanameError(f"There is no file at {name}.")
    # Back ends drop the scheme from the paths that they list, and some the host too.
    prefix = url.removesuffix(path) if url.endswith(path) else ""
    return [
        prefix + file if prefix or url == path else filesystem.unstrip_protocol(file)
        for file in found
    ]


def _list_corpus(name: str, root: str, paths: list[str]) -> list[str]:
    by_relative_path = {posixpath.relpath(path, root): path for path in paths if path != root}
    selected = _select_corpus(name, list(by_relative_path))
    return [root] if root in paths else [by_relative_path[path] for path in selected]


def _members(url: str) -> Iterator[str]:
    if not url.lower().endswith(".zip"):
        yield url
        return
    filesystem, path = storage.locate(url)
    with storage.explained("read", url), filesystem.open(path) as stream:
        names = zip_names(stream, url)
    selected = _select_corpus(url, [name for name in names if not name.endswith("/")])
    yield from (f"zip://{name}::{url}" for name in selected)

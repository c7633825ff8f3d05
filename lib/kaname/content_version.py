"""Version strings that differ whenever the contents of two files do."""

import functools
import os
import time
from contextlib import suppress
from typing import Any

import xxhash

from kaname import storage
from kaname.errors import KanameError

MIN_CACHED_BYTES = 64_000_000  # hashing a smaller file takes about 10 ms
# A write within the filesystem's timestamp resolution can leave ctime unchanged.
MIN_CACHED_AGE_SECONDS = 2.0
# Keys of fsspec's `info`. The first set is derived from the content. The second is only
# meaningful for one URL: an HTTP or Azure ETag is often an encoded timestamp.
_DIGEST_KEYS = ("blob_id", "xet_hash", "md5Hash", "Content-MD5", "Digest")
_VALIDATOR_KEYS = (
    *("ETag", "etag", "Last-Modified", "LastModified", "last_modified"),
    *("mtime", "modify", "modificationTime", "created"),
)


def get_cache_url(namespace: str, key: str) -> str:
    """The path of an entry in the user's cache directory."""
    root = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return f"{root}/kaname/{namespace}/{xxhash.xxh3_128_hexdigest(os.fsencode(key))}"


def format_validators(info: dict[str, Any]) -> str:
    """The ETag and timestamps in fsspec's `info`, which change when the file is written."""
    return " ".join(str(info[key]) for key in _VALIDATOR_KEYS if info.get(key))


def compute_version(url: str, info: dict[str, Any]) -> str:
    """Hash a local file. A remote one is downloaded only if its `info` cannot identify it."""
    if storage.is_local(url):
        return _compute_local_version(storage.absolute(url))
    digest_keys = (*_DIGEST_KEYS, "ETag") if url.startswith(("s3://", "s3a://")) else _DIGEST_KEYS
    if digest := next(filter(None, map(info.get, digest_keys)), None):
        return str(digest)
    if validators := format_validators(info):
        return xxhash.xxh3_64_hexdigest(os.fsencode(f"{url} {validators}"))
    return storage.compute_checksum(url)


def _compute_local_version(path: str) -> str:
    stat = os.stat(path)
    if not os.path.isfile(path):  # hashing would consume a pipe
        return f"{stat.st_ino}-{stat.st_ctime_ns}"
    if time.time() - stat.st_ctime < MIN_CACHED_AGE_SECONDS:
        return storage.compute_checksum(path)
    # Unlike mtime, ctime is not restored by `cp -p`, `rsync` or `tar`.
    signature = f"{path} {stat.st_ino} {stat.st_size} {stat.st_mtime_ns} {stat.st_ctime_ns}"
    return _get_cached_checksum(path, signature, persist=stat.st_size >= MIN_CACHED_BYTES)


@functools.lru_cache(1024)
def _get_cached_checksum(path: str, signature: str, *, persist: bool) -> str:
    if not persist:
        return storage.compute_checksum(path)
    cache_url = get_cache_url("checksums", signature)
    with suppress(KanameError):
        if cached_checksum := storage.read(cache_url).decode():
            return cached_checksum
    checksum = storage.compute_checksum(path)
    with suppress(KanameError):  # the home directory may be read-only
        storage.write(cache_url, checksum.encode())
    return checksum

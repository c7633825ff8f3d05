"""Different content never shares an identity, and a large file is hashed only once."""

import functools
import http.server
import os
import shutil
import threading

import pytest
from fsspec.implementations.memory import MemoryFileSystem

from kaname import content_version, storage
from kaname.files import describe
from kaname.models.checkpoint import Checkpoint


def write_with_fixed_mtime(path, content):
    path.write_bytes(content)
    os.utime(path, (1e9, 1e9))
    return str(path)


def test_model_identity_follows_content(tiny_masked, tmp_path):
    def get_identity(name):
        return Checkpoint.find(str(tmp_path / name)).identity

    for name in ("original", "modified"):
        shutil.copytree(tiny_masked, tmp_path / name)
    shutil.copytree(tiny_masked, tmp_path / "copy", copy_function=shutil.copyfile)
    weights = (tmp_path / "original/model.safetensors").read_bytes()
    write_with_fixed_mtime(tmp_path / "original/model.safetensors", weights)
    write_with_fixed_mtime(tmp_path / "modified/model.safetensors", weights[:-4] + b"else")
    assert get_identity("copy") == get_identity("original") != get_identity("modified")


def test_large_file_is_hashed_again_only_after_a_write(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(content_version, "MIN_CACHED_BYTES", 0)
    monkeypatch.setattr(content_version, "MIN_CACHED_AGE_SECONDS", -1)
    url = write_with_fixed_mtime(tmp_path / "corpus", b"first")
    version, ctime = describe(url).version, os.stat(url).st_ctime_ns
    content_version._get_cached_checksum.cache_clear()
    with monkeypatch.context() as patch:
        patch.delattr(storage, "compute_checksum")
        assert describe(url).version == version
    while os.stat(url).st_ctime_ns == ctime:
        write_with_fixed_mtime(tmp_path / "corpus", b"other")
    assert describe(url).version != version


@pytest.mark.parametrize("key", ["blob_id", "mtime", "ETag", "no validator"])
def test_remote_files_of_equal_size_differ(key, monkeypatch):
    def get_info(_, path, **__):
        return {"name": path, "size": 5, "type": "file", key: path if key == "blob_id" else "1"}

    urls = [
        storage.write(f"memory://models/{name}", name.encode()).url for name in ("first", "other")
    ]
    monkeypatch.setattr(MemoryFileSystem, "info", get_info)
    assert describe(urls[0]).version != describe(urls[1]).version


def test_http_last_modified_changes_the_version(tmp_path):
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/corpus"
        write_with_fixed_mtime(tmp_path / "corpus", b"first")
        first, repeated = describe(url), describe(url)
        (tmp_path / "corpus").write_bytes(b"other")
        second = describe(url)
        server.shutdown()
    assert first == repeated != second

"""Settings and lexicons, as people write them in YAML."""

import itertools
from collections.abc import Iterator
from typing import Any

import yaml

from kaname import storage
from kaname.errors import KanameError

MAX_BYTES = 1_000_000  # of the file, and of what its aliases stand for
MAX_DEPTH = 20


class _UniqueKeyLoader(yaml.BaseLoader):
    """Rejects a repeated key, of which PyYAML would keep only the last value."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        mapping, keys = super().construct_mapping(node, deep), set()
        for key, _ in node.value:
            if key.value in keys:
                raise yaml.YAMLError(
                    f"line {key.start_mark.line + 1} repeats the key {key.value!r}."
                )
            keys.add(key.value)
        return mapping


def read_yaml(url: str) -> dict[str, Any]:
    """Read settings, with their names normalized by `plain`."""
    return plain(read_yaml_mapping(url))


def read_yaml_mapping(url: str) -> dict[str, Any]:
    """Keys and scalars stay the strings that were typed: YAML would read `no` as false."""
    too_large = KanameError(
        f"{url} is past the limits for YAML: {MAX_BYTES:,} bytes with its aliases written out, "
        f"and {MAX_DEPTH} levels."
    )
    filesystem, path = storage.locate(url)
    with storage.explained("read", url), filesystem.open(path) as file:
        if len(text := file.read(MAX_BYTES + 1)) > MAX_BYTES:
            raise too_large
    try:
        written = yaml.load(text, _UniqueKeyLoader) or {}
        if any(size > MAX_BYTES for size in itertools.accumulate(_sizes(written, 0))):
            raise too_large
    except RecursionError:
        raise too_large from None
    except yaml.YAMLError as error:
        raise KanameError(f"{url} is not valid YAML in UTF-8: {error}") from None
    if not isinstance(written, dict):
        raise KanameError(f"{url} must hold `name: value` lines.")
    return written


def _sizes(value: Any, depth: int) -> Iterator[int]:
    if isinstance(value, str):
        yield len(value) + 1
        return
    yield 2 if depth < MAX_DEPTH else MAX_BYTES
    for inner in value.values() if isinstance(value, dict) else value:
        yield from _sizes(inner, depth + 1)


def plain(written: dict[str, Any]) -> dict[str, Any]:
    """Take `max-tokens` for `max_tokens`, and an empty value or `null` for none."""
    for name in written:
        if "-" in name and (normalized := name.replace("-", "_")) in written:
            raise KanameError(f"{name!r} and {normalized!r} are the same setting. Give it once.")
    return {
        name.replace("-", "_"): None if value in ("", "~", "null") else value
        for name, value in written.items()
    }

"""Tasks that are never done twice: each leaves a receipt, and a later command trusts it."""

import json
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial

from kaname import storage
from kaname.run.stages import Output, Workplace
from kaname.storage import Part
from kaname.workers import Item, Threads

CHECKED_AT_ONCE = 16
Task = Callable[[str, Item], Output]  # writes files whose URLs start with the one it is given


def map_saved(
    place: Workplace, task: Task[Item], items: Mapping[str, Item], step: str
) -> dict[str, Output]:
    """Run the tasks that have no whole result yet. An item's key names its files and its result."""
    stems = {name: f"{place.folder}/{name}" for name in items}
    saved = Threads(CHECKED_AT_ONCE).map(_finished, stems.values(), step)
    done = {name: output for name, output in zip(items, saved, strict=True) if output}
    if missing := [name for name in items if name not in done]:
        place.workers.require(storage.write(f"{place.folder}/started", b"started\n").url)
        named = [(stems[name], items[name]) for name in missing]
        results = place.workers.map(partial(_with_receipt, task), named, step)
        done.update(zip(missing, results, strict=True))
    return {name: done[name] for name in items}


def load_finished(place: Workplace) -> dict[str, Output]:
    """Return the result of every task of this stage that an earlier command finished."""
    names = [n.removesuffix(".done") for n in storage.children(place.folder) if n.endswith(".done")]
    outputs = Threads(CHECKED_AT_ONCE).map(
        _finished, [f"{place.folder}/{n}" for n in names], "list"
    )
    return {name: output for name, output in zip(names, outputs, strict=True) if output}


def _with_receipt(task: Task[Item], named: tuple[str, Item]) -> Output:
    stem, item = named
    output = task(stem, item)
    parts = [[url.removeprefix(stem), *identity] for url, *identity in output.parts]
    storage.write(f"{stem}.done", json.dumps([parts, output.facts]).encode())
    return output


def _finished(stem: str) -> Output | None:
    with suppress(ValueError):
        if storage.exists(f"{stem}.done"):
            listed, facts = json.loads(storage.read(f"{stem}.done"))
            parts = [Part(stem + ending, *identity) for ending, *identity in listed]
            if all(part.is_intact() for part in parts):
                return Output(parts, facts)
    return None

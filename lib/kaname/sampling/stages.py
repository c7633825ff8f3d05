"""The stages of a sampling run: draw, list the draws, and score them under the other prompts."""

import itertools
import json
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import xxhash

from kaname.models.checkpoint import Checkpoint, reachable
from kaname.models.compute import Compute, merge_runtimes
from kaname.models.held import held
from kaname.parquet import read_parquet, write_parquet
from kaname.run.saved import load_finished, map_saved
from kaname.run.stages import Output, Workplace, part_url
from kaname.sampling import shards
from kaname.sampling.experiment import Cell, Prompt, Request, Served, Source, models_of
from kaname.sampling.judge import Judge, Rules, judge_for
from kaname.storage import Part

Tokens = tuple[int, ...]
DRAWN = pa.schema(
    {
        "prompt_key": pa.int64(),
        "draw": pa.int64(),
        "text": pa.string(),
        "token_ids": pa.list_(pa.int32()),
        "accepted": pa.bool_(),
        "verdict": pa.string(),
        "reason": pa.string(),
        "logprob": pa.float64(),
    }
)


def _load_backend(model: Source, compute: Compute) -> Any:
    if isinstance(model, Served):
        from kaname.sampling.endpoint import Endpoint

        return held(Endpoint, model)
    from kaname.sampling.sampler import Sampler

    return held(Sampler.load, model, compute)


def get_judge(rules: Rules, model: Source, compute: Compute) -> Judge:
    """A local model's checker may use the worker's cores, but for one that feeds a GPU."""
    if isinstance(model, Served):
        return judge_for(rules, 0)
    import torch

    return judge_for(rules, max(torch.get_num_threads() - compute.on_gpu, 1))


@contextmanager
def _sent(cells: Sequence[Cell], place: Workplace) -> Iterator[dict[Source, Source]]:
    models = models_of(cells)
    with reachable([m for m in models if isinstance(m, Checkpoint)], place) as sent:
        yield dict(zip(models, sent or models, strict=True))


def _digest(model: Source, work: Any) -> str:
    return xxhash.xxh3_128_hexdigest(json.dumps([model.identity, work], default=str).encode())


def draw(
    cells: Sequence[Cell], rules: Rules, seed: int, compute: Compute, place: Workplace
) -> Output:
    """Draw in rounds, until every cell has its draws or its target."""
    index = shards.DrawIndex()
    index.add_outputs(load_finished(place).values())
    drawn_counts, accepted_counts = [0] * len(cells), [0] * len(cells)
    used_parts: dict[tuple[Part, str], None] = {}  # with the name of the model that uses each
    with _sent(cells, place) as sent:
        while True:
            round_ranges, requests = [], defaultdict[Source, list[Request]](list)
            for n, cell in enumerate(cells):
                counts = drawn_counts[n], accepted_counts[n], len(cells)
                stop = drawn_counts[n] + shards.estimate_round_size(cell, *counts, compute)
                max_size = shards.get_shard_size(cell.model, compute)
                for numbers, is_new in index.cover(cell, range(drawn_counts[n], stop), max_size):
                    round_ranges.append((n, numbers))
                    requests[cell.model] += [Request(cell.prompt, numbers)] * is_new
            if not round_ranges:
                break
            tasks = {
                _digest(model, shard): (sent[model], shard)
                for model, model_requests in requests.items()
                for shard in shards.group_requests(model, model_requests, compute)
            }
            task = partial(_draw, rules, seed, compute)
            index.add_outputs(map_saved(place, task, tasks, "draw").values())
            for n, numbers in round_ranges:
                part, accepted_count = index.get_result(cells[n], numbers)
                drawn_counts[n], used_parts[part, cells[n].model.name] = numbers.stop, None
                accepted_counts[n] += accepted_count
    metadata = merge_runtimes(index.metadata[part] for part, _ in used_parts)
    metadata["models"] = [name for _, name in used_parts]
    metadata["request_parameters"] = {
        name: parameters
        for part, name in used_parts
        if (parameters := index.metadata[part].get("request_parameters")) is not None
    }
    return Output([part for part, _ in used_parts], metadata)


def _draw(
    rules: Rules, seed: int, compute: Compute, stem: str, task: tuple[Source, list[Request]]
) -> Output:
    model, requests = task
    backend, judge = _load_backend(model, compute), get_judge(rules, model, compute)
    draws = backend.draw(requests, seed, judge)
    endings, token_ids, logprobs = zip(*draws, strict=True)
    states, reasons, grades = zip(*judge.get_verdicts(draws), strict=True)
    keys, sizes = [r.prompt.key for r in requests], [len(r.numbers) for r in requests]
    accepted = np.array(states) == "accepted"
    numbers = [number for request in requests for number in request.numbers]
    columns = [np.repeat(keys, sizes), numbers, [ending.text for ending in endings], token_ids]
    table = pa.table([*columns, accepted, states, reasons, logprobs], schema=DRAWN)
    for name in rules.constraint.criteria:
        table = table.append_column(name, pa.array([each.get(name) for each in grades], pa.int8()))
    accepted_counts = np.add.reduceat(accepted, np.cumsum(sizes) - sizes).tolist()
    ranges = [
        [key, numbers.start, numbers.stop, count]
        for key, (_, numbers), count in zip(keys, requests, accepted_counts, strict=True)
    ]
    metadata = {"model": model.identity, "ranges": ranges}
    if isinstance(model, Served):
        metadata["request_parameters"] = backend.request_parameters
    else:
        from kaname.models.loading import describe_runtime

        metadata |= describe_runtime(model, compute)
    return Output([write_parquet(f"{stem}.parquet", table)], metadata)


def collect(cells: Sequence[Cell], place: Workplace, drawn: Output) -> Output:
    """Name each draw's model and prompt, and drop those past a cell's draws or its target."""
    cell_by_name = {cell.name: cell for cell in cells}
    sources = list(zip(drawn.parts, drawn.facts["models"], strict=True))
    limits = Counter({name: cell.draws for name, cell in cell_by_name.items()})
    accepted_numbers = defaultdict(list)
    for part, model in sources if any(cell.target for cell in cells) else ():
        table = read_parquet(part, ["prompt_key", "draw", "accepted"])
        for key, number, _ in zip(
            *table.filter(table["accepted"]).to_pydict().values(), strict=True
        ):
            accepted_numbers[model, key].append(number)
    for name, numbers in accepted_numbers.items():
        if (cell := cell_by_name.get(name)) and cell.target and len(numbers) >= cell.target:
            limits[name] = min(sorted(numbers)[cell.target - 1] + 1, cell.draws)

    parts = []
    for index, (part, model) in enumerate(sources):
        table = read_parquet(part)
        keys, rows = np.unique(table["prompt_key"].to_numpy(), return_inverse=True)
        names = [(model, key) for key in keys.tolist()]
        prompts = [cell_by_name.get(name, cells[0]).prompt for name in names]
        columns = {
            "model": pa.repeat(model, len(table)),
            "prompt": pa.array([prompt.name for prompt in prompts]).take(rows),
            "line": pa.array([prompt.line for prompt in prompts], pa.int64()).take(rows),
        }
        columns |= {name: table[name] for name in (*table.column_names[1:], "prompt_key")}
        is_kept = table["draw"].to_numpy() < np.array([limits[name] for name in names])[rows]
        parts.append(
            write_parquet(part_url(place.folder, index), pa.table(columns).filter(is_kept))
        )
    return Output(parts, merge_runtimes([drawn.facts]))


def read_accepted_tokens(
    cells: Sequence[Cell], draws: Output
) -> dict[tuple[str, int], list[Tokens]]:
    tokens: dict[tuple[str, int], list[Tokens]] = {cell.name: [] for cell in cells}
    for part in draws.parts:
        table = read_parquet(part, ["model", "prompt_key", "token_ids", "accepted"])
        columns = table.filter(table["accepted"]).to_pydict().values()
        for model, key, token_ids, _ in zip(*columns, strict=True):
            if token_ids and (model, key) in tokens:
                tokens[model, key].append(tuple(token_ids))
    return tokens


def rescore(cells: Sequence[Cell], compute: Compute, place: Workplace, draws: Output) -> Output:
    """Each side of a comparison scores what the other accepted, unless it drew that too."""
    cells = [cell for cell in cells if cell.baseline]
    accepted = {name: set(tokens) for name, tokens in read_accepted_tokens(cells, draws).items()}
    required: defaultdict[tuple[str, int], set[Tokens]] = defaultdict(set)
    for cell in cells:
        if cell.baseline and not cell.is_its_baseline:
            required[cell.name] |= accepted[cell.baseline.name]
            required[cell.baseline.name] |= accepted[cell.name]
    batches = [
        (cell, batch)
        for cell in cells
        for batch in itertools.batched(
            sorted(required[cell.name] - accepted[cell.name]),
            shards.get_shard_size(cell.model, compute) // 2,
        )
    ]
    names = [_digest(cell.model, [cell.prompt.messages, batch]) for cell, batch in batches]
    with _sent(cells, place) as sent:
        tasks = {n: (sent[c.model], c.prompt, b) for n, (c, b) in zip(names, batches, strict=True)}
        done = map_saved(place, partial(_score, compute), tasks, "score")
    return Output([done[name].parts[0] for name in names], {"cells": [c.name for c, _ in batches]})


def _score(compute: Compute, stem: str, task: tuple[Source, Prompt, Sequence[Tokens]]) -> Output:
    model, prompt, sequences = task
    scores = _load_backend(model, compute).score(prompt, sequences) or [None] * len(sequences)
    table = pa.table({"token_ids": list(sequences), "logprob": pa.array(scores, pa.float64())})
    return Output([write_parquet(f"{stem}.parquet", table)], {})

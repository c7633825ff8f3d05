"""Times `kaname probe run` beside the fill-mask pipeline and minicons, whole command against whole.

    python -m benchmarks.probe ITEMS --sentences BLIMP.jsonl

ITEMS is a run of `kaname probe build`. Each peer's batch size is the best on a sample, and the
faster peer is then run on everything.
"""

import argparse
import json
import sys
import tempfile
import time
from pathlib import Path

import pyarrow as pa
import transformers

from benchmarks import probe_peers
from benchmarks.measure import KANAME, ROOT, measure
from kaname import Results
from kaname.probing.filling import CandidateEncoder
from kaname.probing.items import CORE, read_items
from kaname_jobs.cli.output import print_table

MASKED = ["google-bert/bert-base-multilingual-cased", "FacebookAI/xlm-roberta-base"]
CAUSAL = "openai-community/gpt2"
SIZES, SAMPLE = (1, 4, 16), 32
LONGEST = 80  # characters, which keeps the peers to minutes


def sort_out(items, model, count, longer_count):
    """Items whose two candidates are each one piece of this model, and items with a longer one."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(model)
    encoder, single, longer = CandidateEncoder(tokenizer, 500), [], []
    for item in items:
        encoded = encoder.encode(pa.Table.from_pylist([item]))
        if encoded.unscorable[0] or encoded.widened[0]:
            continue
        item = item | {"length": int(encoded.sentences.lengths[0])}
        if encoded.scored_pieces.lengths.max() > 1:
            longer.append(item)
            continue
        masked = item["text"].replace("[MASK]", tokenizer.mask_token)
        pieces = tokenizer.convert_ids_to_tokens(encoded.scored_pieces.values.tolist())
        single.append(item | {"masked": masked, "pieces": pieces})
        if len(single) >= count and len(longer) >= longer_count:
            break
    return single[:count], longer[:longer_count]


def fastest(items, model, tools, orders):
    times = {order: {} for order in orders}
    for tool in tools:
        score = probe_peers.TOOLS[tool](model)
        list(score(items[:2], 2))
        for order in orders:
            # Sorted neighbours are nearly equal in length, as they are in the whole set.
            middle = (len(items) - SAMPLE) // 2
            sample = probe_peers.ordered(items, order)[middle : middle + SAMPLE]
            for size in SIZES:
                started = time.perf_counter()
                list(score(sample, size))
                times[order][tool, size] = time.perf_counter() - started
    for order, own in times.items():
        print(model, order, {tried: round(s, 1) for tried, s in own.items()}, file=sys.stderr)
    return {order: min(own, key=own.get) for order, own in times.items()}


def compare(case, items, model, tools, orders):
    best = fastest(items, model, tools, orders)
    with tempfile.TemporaryDirectory() as scratch:
        ours, theirs, out = (Path(scratch, name) for name in ("ours.jsonl", "theirs.jsonl", "out"))
        ours.write_text("\n".join(json.dumps({n: item[n] for n in CORE.names}) for item in items))
        theirs.write_text("\n".join(map(json.dumps, items)))
        own = measure([*KANAME, "probe", "run", ours, "--model", model, "--out", out], ROOT).wall
        scores = Results(out).pandas("items").set_index("id")["correct_logprob"]
        for order, (tool, size) in best.items():
            told = Path(scratch, "scores.json")
            arguments = [theirs, model, tool, order, str(size), told]
            wall = measure([sys.executable, "-m", probe_peers.__name__, *arguments], ROOT).wall
            gaps = sorted(abs(scores[name] - x) for name, x in json.loads(told.read_text()).items())
            row = {"case": case, "model": model, "items": len(items), "order": order}
            row |= {"peer": tool, "batch": size, "peer s": wall, "kaname s": own}
            print_table([row | {"ratio": wall / own, "median gap": gaps[len(gaps) // 2]}])
            sys.stdout.flush()


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("items")
    parser.add_argument("--sentences", required=True)
    parser.add_argument("--count", type=int, default=2000, help="of one piece; 0 skips them")
    parser.add_argument("--longer", type=int, default=200)
    given = parser.parse_args()
    built = Results(given.items).arrow("items").select(CORE.names).to_pylist()
    built = [item for item in built if len(item["text"]) <= LONGEST]
    pairs = [
        i | {"length": len(i["correct"])}
        for table in read_items([given.sentences], "utf-8")
        for i in table.to_pylist()
    ]
    for model in MASKED:
        single, longer = sort_out(built, model, given.count, given.longer)
        if single:
            compare("one piece", single, model, probe_peers.TOOLS, ["given", "sorted"])
        if model == MASKED[0]:
            compare("longer", longer, model, ["minicons"], ["sorted"])
    compare("sentences", pairs[: given.longer], MASKED[0], ["minicons"], ["sorted"])
    compare("sentences", pairs, CAUSAL, ["minicons"], ["sorted"])


if __name__ == "__main__":
    main()

"""Checked draws a second: `kaname sample run` beside `generate`, with the five-shot ACE prompt.

    python -m benchmarks.sample --ape FOLDER

kaname is timed as a whole command. `generate` is timed without its start and its loading, at each
batch size, with the same live APE as its checker.
"""

import argparse
import tempfile
import time

import torch
import transformers

from benchmarks.measure import KANAME, ROOT, measure
from kaname import Results, SampleSettings
from kaname.sampling.checker import ConstraintChecker
from kaname.sampling.constraints.spec import Spec
from kaname.sampling.sentence import first_sentence
from kaname_jobs.cli.output import print_table

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
STOPS = [".", "!", "?", "\n"]


def generate(model, tokenizer, messages, checker, size, count, stops):
    inputs = tokenizer.apply_chat_template(
        messages, add_generation_prompt=True, return_tensors="pt", return_dict=True
    )
    exact = {"do_sample": True, "temperature": 1.0, "top_k": 0, "top_p": 1.0, "max_new_tokens": 64}
    stopping = {"stop_strings": STOPS, "tokenizer": tokenizer} if stops else {}
    started, sentences = time.perf_counter(), []
    while len(sentences) < count:
        drawn = model.generate(**inputs, **exact, **stopping, num_return_sequences=size)
        texts = tokenizer.batch_decode(
            drawn[:, inputs["input_ids"].shape[1] :], skip_special_tokens=True
        )
        sentences += [first_sentence(text) or text.strip() for text in texts]
        checker.submit(sentences)
    verdicts = checker.get_verdicts(sentences)
    accepted = sum(verdict.state == "accepted" for verdict in verdicts)
    return len(verdicts), accepted, time.perf_counter() - started


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--ape", required=True)
    parser.add_argument("--draws", type=int, default=2000)
    parser.add_argument("--peer-draws", type=int, default=128)
    parser.add_argument("--sizes", type=int, nargs="+", default=[16, 64, 128])
    given = parser.parse_args()
    prompt = SampleSettings.load("ace").prompts["five-shot"]
    with tempfile.TemporaryDirectory() as out:
        options = {"model": MODEL, "constraint": "ace", "ape": given.ape, "system": prompt.system}
        options |= {"prompt": prompt.user, "draws": given.draws, "out": out}
        wall = measure(
            [*KANAME, "sample", "run", *(f"--{n}={x}" for n, x in options.items())], ROOT
        ).wall
        runs = {"kaname": (given.draws, int(Results(out).pandas("draws")["accepted"].sum()), wall)}
    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
    model = transformers.AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)
    messages = [
        {"role": "system", "content": prompt.system},
        {"role": "user", "content": prompt.user},
    ]
    checker = ConstraintChecker(Spec.find("ace", given.ape, 20), 1)
    for stops in (False, True):
        generate(model, tokenizer, messages, checker, 1, 1, stops)
        for size in given.sizes:
            name = f"generate, batch {size}" + ", stop strings" * stops
            runs[name] = generate(
                model, tokenizer, messages, checker, size, given.peer_draws, stops
            )
    print_table(
        [
            {"sampler": name, "draws": draws, "accepted": accepted, "seconds": seconds}
            | {"draws/s": draws / seconds, "ratio": given.draws / wall / (draws / seconds)}
            for name, (draws, accepted, seconds) in runs.items()
        ]
    )


if __name__ == "__main__":
    main()

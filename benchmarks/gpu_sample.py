"""The sampling part of `benchmarks.gpu`.

Random weights give a nearly uniform distribution, so draws share nothing but their prompt.
"""

import gc
import importlib.util
import sys
from functools import partial

import numpy as np
import torch
import transformers

from benchmarks import made_models as made
from benchmarks.timing import time_call
from kaname.models.compute import Compute
from kaname.sampling.constraints.spec import Spec
from kaname.sampling.experiment import Prompt, Request
from kaname.sampling.judge import Judge, Rules
from kaname.sampling.sampler import Sampler

QWEN3_4B = {
    "hidden_size": 2560,
    "intermediate_size": 9728,
    "num_hidden_layers": 36,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "head_dim": 128,
}
PROMPT_TOKENS, LINE_TOKENS, NEW_TOKENS = 200, 20, 64
EXACT = {"do_sample": True, "temperature": 1.0, "top_k": 0, "top_p": 1.0, "pad_token_id": 0}
# As slow as APE, which checks 610 sentences a second.
SLOW_CHECKER = b"""
import time
def check(text):
    deadline = time.thread_time() + 1 / 610
    while time.thread_time() < deadline:
        pass
    return True
"""


def generate(model, ids, count):
    inputs = torch.tensor([ids], device=model.device).expand(count, -1)
    mask = torch.ones_like(inputs)
    return model.generate(inputs, attention_mask=mask, max_new_tokens=NEW_TOKENS, **EXACT)[
        :, len(ids) :
    ].tolist()


@torch.no_grad()
def generate_from_cache(model, ids, count):
    """Compute the prompt once, and copy its cache to every row."""
    inputs = torch.tensor([ids], device=model.device)
    cache = model(inputs[:, :-1], use_cache=True)[1]
    cache.batch_repeat_interleave(count)
    inputs = inputs.expand(count, -1)
    options = EXACT | {"attention_mask": torch.ones_like(inputs), "past_key_values": cache}
    return model.generate(inputs, max_new_tokens=NEW_TOKENS, **options)[:, len(ids) :].tolist()


def generate_batch(model, ids, count):
    """Blocks are small enough for the rows to share the prompt's."""
    config = transformers.GenerationConfig(max_new_tokens=NEW_TOKENS, eos_token_id=-1, **EXACT)
    batching = transformers.ContinuousBatchingConfig(
        block_size=32, num_blocks=16 * count + 64, max_batch_tokens=2048
    )
    outputs = model.generate_batch([ids] * count, config, batching)
    return [output.generated_tokens for output in outputs.values()]


def time_vllm(directory, ids, count):
    import vllm

    engine = vllm.LLM(directory, load_format="dummy", max_model_len=512, skip_tokenizer_init=True)
    options = vllm.SamplingParams(max_tokens=NEW_TOKENS, ignore_eos=True, detokenize=False)
    outputs, seconds = time_call(engine.generate, [{"prompt_token_ids": ids}] * count, options)
    return [output.outputs[0].token_ids for output in outputs], seconds


def describe_timing(case, sequences, seconds):
    row = {"sample": case, "draws": len(sequences), "seconds": seconds}
    print(row, file=sys.stderr, flush=True)
    return row | {"tokens/s": round(sum(map(len, sequences)) / seconds)}


def time_peer(case, time_draws, count):
    """Halve the batch until it fits. A peer that fails is reported, and has no row."""
    while count:
        gc.collect()
        torch.cuda.empty_cache()
        try:
            sequences, seconds = time_draws(count)
            if len(sequences) < count or min(map(len, sequences)) < NEW_TOKENS:
                raise RuntimeError("it did not finish its draws")
            return [describe_timing(case, sequences, seconds)]
        except torch.OutOfMemoryError:
            count //= 2
        except Exception as error:
            print(f"{case} failed: {error!r:.300}")
            break
    return []


def time_kaname(model, tokenizer, prompt, count):
    """Return the rows, a few (context, tokens, score) of each case, and whether graphs ran."""
    sampler, loading_seconds = time_call(Sampler, model, tokenizer, Compute())
    lines = made.build_sentences(made.build_words(23), count, LINE_TOKENS, LINE_TOKENS)
    one_prompt = [Request(prompt, range(count))]
    many_prompts = [
        Request(prompt._replace(user=" ".join([prompt.user, *line])), range(1)) for line in lines
    ]
    process_count = min(torch.get_num_threads(), 12) - 1
    regex = Judge(Rules(Spec("regex", 5, b"[a-z !]*"), NEW_TOKENS, False), process_count)
    slow = Judge(Rules(Spec("python", 5, SLOW_CHECKER, "checker.py", "check")), process_count)
    cases = {
        "kaname, first shard": (one_prompt, regex),
        "kaname": (one_prompt, regex),
        "kaname, sentences": (
            one_prompt,
            Judge(regex.rules._replace(first_sentence=True), process_count),
        ),
        "kaname, sentences, slow checker": (one_prompt, slow),
        "kaname, a prompt for each draw": (many_prompts, regex),
    }

    def draw_and_check(requests, seed, judge):
        draws = sampler.draw(requests, seed, judge)
        return draws, judge.get_verdicts(draws)

    rows, scored = [], []
    for seed, (case, (requests, judge)) in enumerate(cases.items()):
        (draws, _), seconds = time_call(draw_and_check, requests, seed, judge)
        sequences = [draw.token_ids for draw in draws]
        rows.append(describe_timing(case, sequences, seconds + loading_seconds * (seed == 0)))
        for index in (0, count // 2, -1):
            context = sampler.encode([requests[min(index, len(requests) - 1)].prompt])[0]
            scored.append((context, sequences[index], draws[index].logprob))
    sequences = sequences[: count // 2]
    scores, seconds = time_call(sampler.score, prompt, sequences)
    rows.append(describe_timing("kaname, rescoring", sequences, seconds))
    scored += [(sampler.encode([prompt])[0], sequences[index], scores[index]) for index in (0, -1)]
    return rows, scored, sampler.decoder.runner.captures


def run_benchmark(options, directory):
    is_gpu, count = options.device == "cuda", 32 if options.small else 8192
    tokenizer = made.build_word_tokenizer(1000 if options.small else 151_936)
    sizes = {"num_key_value_heads": 2, "head_dim": 16} if options.small else QWEN3_4B
    sizes |= {"initializer_range": 0.02, "tie_word_embeddings": True, "eos_token_id": None}

    def build_model():
        gc.collect()
        torch.cuda.empty_cache()
        with torch.device(options.device):
            dtype = torch.bfloat16 if is_gpu else torch.float32
            return made.causal_model(tokenizer, "qwen3", dtype, **sizes).requires_grad_(False)

    [words] = made.build_sentences(made.build_words(23), 1, PROMPT_TOKENS, PROMPT_TOKENS)
    prompt = Prompt("", None, " ".join(words))
    rows, scored, has_graphs = time_kaname(build_model(), tokenizer, prompt, count)
    model, ids = build_model(), tokenizer.encode(prompt.user)
    peers = {"generate": (generate, 1024), "generate, cached prompt": (generate_from_cache, 1024)}
    peers |= {"generate_batch": (generate_batch, 256)} if is_gpu else {}
    generate(model, ids, 2)
    for case, (function, batch_size) in peers.items() if options.peers else ():
        rows += time_peer(case, partial(time_call, function, model, ids), min(batch_size, count))

    def score_plainly():
        return np.array(
            [made.plain_causal(model, context, tokens) for context, tokens, _ in scored]
        )

    # Our error against float32 should be no larger than that of a plain pass in our precision.
    rounded, exact = score_plainly(), (model.float() and score_plainly())
    error, plain_error = (np.abs(x - exact).mean() for x in ([s for *_, s in scored], rounded))
    checks = [("the mean error of a draw's log-probability", error, 2 * plain_error + 1e-3)]
    checks += [("the number of fallbacks from CUDA graphs", int(is_gpu and not has_graphs), 0)]
    if options.peers and is_gpu and importlib.util.find_spec("vllm"):
        model.to("meta").config.save_pretrained(directory)
        torch.cuda.empty_cache()
        rows += time_peer("vLLM", partial(time_vllm, directory, ids), count)
    return [row | {"ratio": rows[1]["tokens/s"] / row["tokens/s"]} for row in rows], checks

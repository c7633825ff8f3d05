"""Causal models over a tree of prefixes, compared with plain forward and backward passes."""

import copy
import os
import subprocess
import sys

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from benchmarks import made_models as made
from benchmarks.measure import ROOT
from kaname.models import linear
from kaname.models.causal import CausalModel
from kaname.models.compute import Compute
from kaname.models.ragged import Ragged
from kaname.models.tree_plan import NO_SLOT, plan_tree
from kaname.sampling.constraints.spec import Spec
from kaname.sampling.experiment import Prompt, Request
from kaname.sampling.judge import Judge, Rules
from kaname.sampling.sampler import Sampler
from tests.dispatch import OperatorRecorder

SEQUENCES = [
    [1, 2, 3, 4, 5, 6, 7, 8, 9],
    [1, 2, 3, 9],
    [1, 2, 3],
    [1, 2, 3, 9],
    [4, 4],
    [7],
    [1, *range(5, 40)],
]
GROUPED = {"num_key_value_heads": 2, "head_dim": 8}
EXPERTS = GROUPED | {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 16}
SLIDING = GROUPED | {"sliding_window": 4}
MIXED = SLIDING | {
    "use_sliding_window": True,
    "layer_types": ["sliding_attention", "full_attention"],
}
LONGROPE = {"rope_type": "longrope", "rope_theta": 1e4, "original_max_position_embeddings": 16}
LONGROPE |= {"short_factor": [1.0] * 4, "long_factor": [4.0] * 4}
TREE_MODELS = {
    **dict.fromkeys(["apertus", "arcee", "biogpt", "cohere", "ernie4_5", "gemma", "glm"], GROUPED),
    **dict.fromkeys(["glm4", "gpt_bigcode", "granite", "granitemoe", "llama", "olmo"], GROUPED),
    **dict.fromkeys(["olmo2", "persimmon", "phi"], GROUPED),
    **dict.fromkeys(["ministral", "mistral", "mixtral", "starcoder2"], SLIDING),
    **dict.fromkeys(["cohere2", "exaone4", "gemma3_text", "olmo3"], MIXED),
    **dict.fromkeys(["qwen2", "qwen3", "smollm3"], MIXED),
    "gemma2": MIXED | {"attn_logit_softcapping": 0.3, "query_pre_attn_scalar": 2},
    "gpt2": {"n_inner": 64},
    "gpt_neox": {},
    "opt": {"ffn_dim": 64, "word_embed_proj_dim": 32},
    "phi3": SLIDING | {"rope_parameters": LONGROPE, "original_max_position_embeddings": 16},
    "qwen2_moe": EXPERTS | MIXED | {"shared_expert_intermediate_size": 16},
    "qwen3_moe": EXPERTS | MIXED,
}
OTHER_MODELS = {
    "bloom": {},
    "falcon": {},
    "gpt_neox_japanese": {},
    "gpt_oss": MIXED | {"num_local_experts": 4, "num_experts_per_tok": 2},
    "lfm2": GROUPED | {"layer_types": ["conv", "full_attention"]},
    "mamba": {"state_size": 4},
}
TOKENIZER = made.causal_tokenizer()


def build_model(kind, **options):
    options = (TREE_MODELS | OTHER_MODELS)[kind] | options
    # transformers' default attention leaves out Gemma 2's soft cap.
    return made.causal_model(TOKENIZER, kind, attn_implementation="eager", **options)


def build_judge(max_new_tokens):
    return Judge(Rules(Spec("regex", 5, b"(?s).*"), max_new_tokens, first_sentence=False))


def assert_plain_scores(model, context):
    expected = [
        made.plain_causal(model, context or ids[:1], ids[not context :]) for ids in SEQUENCES
    ]
    causal = CausalModel(linear.accelerate(model), 64)
    with torch.no_grad():
        actual = causal.score(context, Ragged.from_lists(SEQUENCES))
    assert actual.tolist() == pytest.approx(expected, abs=1e-3)
    return causal


@pytest.fixture
def onednn(monkeypatch):
    monkeypatch.setattr(linear, "is_onednn_faster", torch.backends.mkldnn.is_available)


@pytest.mark.usefixtures("onednn")
@pytest.mark.parametrize("kind", [*TREE_MODELS, *OTHER_MODELS])
def test_scores_equal_plain_passes(kind):
    for context in ([], [5, 6, 7, 8, 9, 10]):
        causal = assert_plain_scores(build_model(kind), context)
    assert causal.supports_tree(10) == (kind in TREE_MODELS)


def test_bidirectional_attention_is_not_run_as_a_tree(caplog):
    model = build_model("gemma3_text", use_bidirectional_attention=True)
    assert not assert_plain_scores(model, [5, 6]).supports_tree(10)
    assert "without shared prefixes" in caplog.text


@pytest.mark.parametrize("kind", ["gemma2", "gpt2", "mistral", "qwen3", *OTHER_MODELS])
def test_draws_of_many_prompts_have_their_plain_log_probability(kind):
    model = build_model(kind)
    model.generation_config.update(repetition_penalty=3.0)
    sampler = Sampler(copy.deepcopy(model), TOKENIZER, Compute(batch_tokens=24))
    prompts = [Prompt("", None, text) for text in ("shared a", "shared " + "b" * 40, "shared cd")]
    draws = sampler.draw([Request(prompt, range(9)) for prompt in prompts], 0, build_judge(7))
    for index, draw in enumerate(draws):
        expected = made.plain_causal(
            model, sampler.encode([prompts[index // 9]])[0], draw.token_ids
        )
        assert draw.logprob == pytest.approx(expected, abs=1e-3)


def test_the_fallback_uses_a_cache_and_gives_the_draws_of_the_tree(monkeypatch):
    sampler = Sampler(model := build_model("llama"), TOKENIZER, Compute())
    requests = [Request(Prompt("", None, "a prompt"), range(50))]
    expected = [draw.token_ids for draw in sampler.draw(requests, 0, build_judge(10))]
    monkeypatch.setattr(sampler.causal, "supports_tree", lambda _: False)
    widths = []
    model.get_input_embeddings().register_forward_pre_hook(
        lambda _, inputs: widths.append(inputs[0].shape[1])
    )
    assert [draw.token_ids for draw in sampler.draw(requests, 0, build_judge(10))] == expected
    assert widths == [8] + [1] * 9


@pytest.mark.usefixtures("onednn")
@pytest.mark.parametrize("kind", ["llama", "gpt2", "gemma2", "bloom"])
def test_gradients_equal_those_of_plain_passes(kind):
    plain, context = build_model(kind), [3, 4]
    ours = linear.accelerate(copy.deepcopy(plain), training=True)
    for sequence in SEQUENCES:
        logits = plain(torch.tensor([context + sequence])).logits[0, 1:-1]
        logits.log_softmax(-1)[range(len(sequence)), sequence].sum().backward()
    CausalModel(ours, None).score(context, Ragged.from_lists(SEQUENCES)).sum().backward()
    for expected, actual in zip(plain.parameters(), ours.parameters(), strict=True):
        torch.testing.assert_close(actual.grad, expected.grad, atol=2e-3, rtol=1e-3)


@given(st.lists(st.lists(st.integers(0, 1), min_size=1, max_size=6), min_size=1), st.data())
def test_each_query_sees_exactly_its_ancestors(branches, data):
    slots = {}
    rows = [
        [slots.setdefault(tuple(row[: n + 1]), len(slots)) for n in range(len(row))]
        for row in branches
    ]
    counts = np.array([data.draw(st.integers(n == 0, len(row))) for n, row in enumerate(rows)])
    paths, tile_size = Ragged.from_lists(rows), data.draw(st.integers(1, 5))
    plan = plan_tree(paths.to_matrix(NO_SLOT), paths.lengths, counts, 3, tile_size)
    expected = [
        row[: depth + 1]
        for row, count in zip(rows, counts, strict=True)
        for depth in range(len(row) - count, len(row))
    ]
    for query, ancestors in enumerate(expected):
        keys = plan.keys[slice(*plan.key_offsets[query // tile_size :][:2])].tolist()
        visible = [
            (position, slot)
            for slot, position, first, end in keys
            if first <= query < end and position <= plan.positions[query]
        ]
        assert sorted(visible) == list(enumerate(ancestors, 3))
        assert plan.slots[query] == ancestors[-1]


def test_static_decode_steps_do_not_synchronize_and_have_few_shapes(monkeypatch):
    sampler = Sampler(model := build_model("qwen3"), TOKENIZER, Compute(batch_tokens=2048))
    requests = [Request(Prompt("", None, f"a prompt {'x' * n}"), range(300)) for n in range(5)]
    expected = sampler.draw(requests, 0, build_judge(40))
    decoder, recorder = sampler.decoder, OperatorRecorder()
    decoder.has_static_shapes, decoder.max_pending_steps = True, 2
    run_step = recorder.wrap(decoder.run_step)

    def run_at_capacity(*inputs):
        """A graph sees the list of keys in a buffer of fixed length."""
        return run_step(*inputs[:-1], torch.cat([inputs[-1], torch.full((99_999,), -9)])[:99_996])

    monkeypatch.setattr(decoder, "run_step", run_at_capacity)
    draws = sampler.draw(requests, 0, build_judge(40))
    assert recorder.synchronizations == []
    assert len(recorder.traces) > 150
    assert len(set(recorder.traces)) <= 12
    assert [draw.token_ids for draw in draws] == [draw.token_ids for draw in expected]
    plain = made.plain_causal(model, sampler.encode([requests[-1].prompt])[0], draws[-1].token_ids)
    assert draws[-1].logprob == pytest.approx(plain, abs=1e-3)


def test_a_small_cache_or_a_lack_of_memory_changes_no_draw(monkeypatch):
    sampler = Sampler(model := build_model("llama"), TOKENIZER, Compute())
    requests = [Request(Prompt("", None, f"a {'x' * n}"), range(5)) for n in range(6)]
    expected = [draw.token_ids for draw in sampler.draw(requests, 0, build_judge(12))]

    def limit_memory(_, inputs):
        if inputs[0].numel() > 3:
            raise torch.OutOfMemoryError

    reserve_slots = sampler.decoder.reserve_slots
    with monkeypatch.context() as patch:
        patch.setattr(sampler.decoder, "reserve_slots", lambda n, _: reserve_slots(n, 3 * n))
        assert [draw.token_ids for draw in sampler.draw(requests, 0, build_judge(12))] == expected
    model.get_input_embeddings().register_forward_pre_hook(limit_memory)
    assert [draw.token_ids for draw in sampler.draw(requests, 0, build_judge(12))] == expected


KERNEL_CHECK = """
import torch
from kaname.models.causal import CausalModel
from kaname.models.ragged import Ragged
from kaname.models.tree_kernel import attend_with_kernel
from tests.test_causal import SEQUENCES, build_model
for kind, options in (("gemma2", {}), ("llama", {"num_attention_heads": 16, "head_dim": 24})):
    causal = CausalModel(build_model(kind, **options), None)
    sequences = Ragged.from_lists(SEQUENCES)
    with torch.no_grad():
        expected = causal.score([3, 4, 5], sequences)
        causal._kernel = attend_with_kernel
        torch.testing.assert_close(causal.score([3, 4, 5], sequences), expected, atol=1e-3, rtol=0)
"""


def test_the_kernel_equals_torch_in_the_triton_interpreter():
    pytest.importorskip("triton")
    environment = os.environ | {"TRITON_INTERPRET": "1"}
    command = [sys.executable, "-c", KERNEL_CHECK]
    subprocess.run(command, cwd=ROOT, env=environment, check=True)

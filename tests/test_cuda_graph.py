"""Captured steps against eager ones, with CUDA graphs simulated on the CPU."""

import numpy as np
import pytest
import torch

from kaname.models.compute import Compute
from kaname.models.cuda_graph import StepRunner
from kaname.sampling.experiment import Prompt, Request
from kaname.sampling.sampler import Sampler
from kaname.tagging.trainer import Schedule
from tests import test_causal, test_encoder
from tests.dispatch import SimulatedGraph, simulate_cuda_graphs


@pytest.fixture(autouse=True)
def simulated_graphs(monkeypatch):
    simulate_cuda_graphs(monkeypatch)


def test_replayed_decode_steps_give_the_eager_draws():
    sampler = Sampler(
        test_causal.build_model("qwen3"), test_causal.TOKENIZER, Compute(batch_tokens=1024)
    )
    judge, decoder = test_causal.build_judge(20), sampler.decoder
    # The second shard needs a larger cache, which moves the addresses that graphs hold.
    shards = [
        [Request(Prompt("", None, text), range(count))] for text, count in (("ab", 9), ("cd", 700))
    ]
    expected = [sampler.draw(requests, 0, judge) for requests in shards]
    decoder.release_memory()
    decoder.has_static_shapes, decoder.runner.captures, decoder.max_pending_steps = True, True, 2
    for requests, eager in zip(shards, expected, strict=True):
        draws = sampler.draw(requests, 0, judge)
        assert [draw.token_ids for draw in draws] == [draw.token_ids for draw in eager]
        assert [d.logprob for d in draws] == pytest.approx([d.logprob for d in eager], abs=1e-4)
    assert decoder.runner.captures
    assert SimulatedGraph.replay_count > 100


def test_replayed_training_steps_give_the_eager_weights_with_dropout(tmp_path):
    trainer = test_encoder.build_trainer(test_encoder.build_model("bert"))
    trainer.step.has_static_shapes = True
    windows, results = trainer.pieces.windows(range(6), 62, 0.5), []
    for captures in (False, True, True):
        trainer.step.runner.captures = captures
        log = trainer.fit(windows, Schedule(2, 8, 1e-3, [0]), str(tmp_path / "state"))
        results.append(([epoch["loss"] for epoch in log], trainer.step.master_weights[0].clone()))
    assert trainer.step.runner.captures
    assert SimulatedGraph.replay_count == 2 * sum(epoch["updates"] for epoch in log)
    torch.testing.assert_close(results[1:], [results[0]] * 2)


def test_a_graph_that_differs_from_the_eager_step_falls_back(monkeypatch, caplog):
    total = torch.zeros(2)
    runner = StepRunner("test step", total.device, total.dtype, capture=True, accumulator=total)
    monkeypatch.setattr(SimulatedGraph, "replay", lambda _: total.add_(7))
    for _ in range(2):
        runner.run(lambda values: total.add_(values).sum(), (), [np.array([1, 2])])
    assert total.tolist() == [2, 4]
    assert caplog.text.count("The test step runs without a CUDA graph") == 1

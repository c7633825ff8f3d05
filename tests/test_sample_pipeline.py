"""The host's side of sampling: random streams, text, checker processes and stored draws."""

import os

import numpy as np
import pytest
import torch
from scipy import stats
from tokenizers import processors

from benchmarks import made_models as made
from kaname import KanameError, ProposalSettings, Results, SampleSettings
from kaname.models.checkpoint import Checkpoint
from kaname.models.compute import Compute
from kaname.models.loading import load_tokenizer
from kaname.sampling import checker, guard, training
from kaname.sampling.constraints.spec import Spec
from kaname.sampling.detokenizer import Detokenizer
from kaname.sampling.experiment import Prompt, Request
from kaname.sampling.random_streams import derive_draw_keys, generate_bits, sample_tokens
from kaname.sampling.sampler import Sampler
from kaname_jobs import api
from kaname_jobs.model_workers import InProcess
from tests import support

OPTIONS = {"constraint": "regex:[ab][abc]*", "max_new_tokens": 4, "actors": 0, "prompt": "a"}


def test_the_generator_is_splitmix64_in_numpy_and_torch():
    def compute_reference(seed, index):
        bits = (seed + (index + 1) * 0x9E3779B97F4A7C15) % 2**64
        bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        bits = (bits ^ bits >> 27) * 0x94D049BB133111EB % 2**64
        return bits ^ bits >> 31

    seeds, indices = [0, -1, 2**62 + 5], [0, 7, 10**8]
    expected = list(map(compute_reference, seeds, indices))
    for convert in (np.array, torch.tensor):
        assert [
            x % 2**64 for x in generate_bits(convert(seeds), convert(indices)).tolist()
        ] == expected


@pytest.mark.parametrize("vocabulary_size", [2, 64, 301])
def test_sampled_tokens_follow_the_softmax(vocabulary_size):
    logits = torch.randn((2, vocabulary_size), generator=torch.Generator().manual_seed(0))
    keys = derive_draw_keys([Request(Prompt("", None, "a"), range(100_000))], 0)
    tokens, logprobs = sample_tokens(logits, torch.ones(len(keys), dtype=int), torch.tensor(keys))
    expected = logits[1].double().softmax(-1)
    counts = np.bincount(tokens.long(), minlength=vocabulary_size)
    assert stats.chisquare(counts, expected * len(keys)).pvalue > 0.01
    torch.testing.assert_close(logprobs, expected[tokens.long()].log(), atol=1e-5, rtol=0)


@pytest.mark.parametrize("name", [support.SMOL, support.XLMR, support.MBERT])
def test_incremental_text_equals_a_whole_decode(name):
    tokenizer = load_tokenizer(Checkpoint.find(support.downloaded(name)))
    texts = ["  猫が3匹いる。 Don't  stop 🐈‍⬛!\nÁrvíztűrő", f"{tokenizer.unk_token} a 𠮷 b . c"]
    rows = [(tokenizer.encode(text) * 9)[:40] for text in texts]
    tokens = np.array([*rows, *np.random.default_rng(1).integers(400, size=(50, 40))])
    detokenizer, actual = Detokenizer(tokenizer, len(tokenizer)), np.full(len(tokens), "", object)
    options = {"skip_special_tokens": True, "clean_up_tokenization_spaces": False}
    for length in range(1, 41):
        actual = detokenizer.extend(actual, tokens, np.arange(52), np.full(52, length))
        assert actual.tolist() == tokenizer.batch_decode(tokens[:, :length], **options)


def test_a_slow_checker_moves_to_other_processes(monkeypatch):
    monkeypatch.setattr(checker, "MIN_POOL_SECONDS", 0)
    monkeypatch.setattr(checker, "MIN_CALL_SECONDS", 0)
    texts = [str(number) for number in range(200)]
    spec = Spec.find(lambda text: (int(text) % 2 == 0, os.getpid()), None, 5)
    verdicts = checker.ConstraintChecker(spec, 2).get_verdicts(texts)
    assert [verdict.state for verdict in verdicts] == ["accepted", "rejected"] * 100
    assert verdicts[1].reason == str(os.getpid()) != verdicts[-1].reason
    prefixes = checker.ConstraintChecker(Spec("regex", 5, b"1.*"), 2).check_prefixes(texts)
    assert prefixes == [text[0] == "1" for text in texts]
    crash = Spec.find(lambda text: text != "199" or os._exit(1), None, 5)
    with pytest.raises(KanameError, match="checker process died"):
        checker.ConstraintChecker(crash, 2).get_verdicts(texts)


def test_a_prompt_gets_no_trailing_end_token():
    tokenizer = made.causal_tokenizer()
    template = processors.TemplateProcessing(
        ["\n", "$A", "</s>"], special_tokens=[("\n", 9), ("</s>", 0)]
    )
    tokenizer.backend_tokenizer.post_processor = template
    assert tokenizer.encode("ab") == [9, 1, 2, 0]
    sampler = Sampler(made.causal_model(tokenizer), tokenizer, Compute())
    assert sampler.encode([Prompt("", None, "ab")]) == [[9, 1, 2]]


def test_changing_the_number_of_draws_repeats_none(toy, tmp_path, monkeypatch):
    numbers, draw = [], Sampler.draw

    def record_draws(sampler, requests, *arguments):
        numbers.extend(number for request in requests for number in request.numbers)
        return draw(sampler, requests, *arguments)

    def run_job(name, **options):
        settings = SampleSettings(**OPTIONS, models=toy, **options)
        return api.sample_text(tmp_path / name, settings, quiet=True).pandas("draws")

    expected = run_job("fresh", draws=72)[["draw", "text"]]
    monkeypatch.setattr(Sampler, "draw", record_draws)
    for count in (64, 72, 10):
        assert run_job("run", draws=count)[["draw", "text"]].equals(expected[:count])
    assert run_job("run", draws=72, accepted=2)["accepted"].sum() == 2
    assert numbers == list(range(72))


def test_a_missed_target_fails_the_command_and_keeps_the_draws(toy, tmp_path):
    command = ["sample", "run", "--model", toy, "--prompt", "a", "--constraint", "regex:x"]
    message = support.refusal(*command, "--accepted", 3, "--draws", 20, "--out", tmp_path / "run")
    assert "Fewer than 3 draws were accepted" in message
    results = Results(tmp_path / "run")
    assert len(results.arrow("draws")) == 20
    [runtime] = results.tables()["Device and precision"]
    assert results.manifest.stages["draw"].facts["runtimes"] == [runtime]
    assert (runtime["device"], runtime["dtype"]) == ("CPU", "float32")


def test_training_resumes_at_its_step_and_draws_on_every_worker(toy, tmp_path, monkeypatch):
    settings = ProposalSettings(**OPTIONS, model=toy, draws=300, rounds=4, learning_rate=0.01)
    expected = api.train_proposal(tmp_path / "calm", settings, quiet=True).tables()["Training"]
    shards, draw_shard, run_dpg_step = [], training._draw_shard, guard.Proposal.run_dpg_step

    def record_shard(*arguments):
        shards.append(arguments[-1])
        return draw_shard(*arguments)

    def interrupt_third_round(*arguments):
        if len(shards) == 3 * 4:
            raise KeyboardInterrupt
        run_dpg_step(*arguments)

    monkeypatch.setattr(InProcess, "count", 4)
    monkeypatch.setattr(training, "_draw_shard", record_shard)
    monkeypatch.setattr(guard.Proposal, "run_dpg_step", interrupt_third_round)
    with pytest.raises(KeyboardInterrupt):
        api.train_proposal(tmp_path / "run", settings, quiet=True)
    actual = api.train_proposal(tmp_path / "run", settings, quiet=True).tables()["Training"]
    assert [shard.start for shard in shards] == [*range(0, 768, 64), *range(512, 1024, 64)]
    assert [row["acceptance"] for row in actual] == [row["acceptance"] for row in expected]
    assert actual[-1]["KL(g‖a')"] == pytest.approx(expected[-1]["KL(g‖a')"], abs=1e-3)

"""Sampling and its estimators, on a model small enough to enumerate."""

import itertools
import math
import re
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import transformers
from scipy import stats

from benchmarks import made_models as made
from kaname import KanameError, ProposalSettings, SampleSettings
from kaname.models.checkpoint import Checkpoint
from kaname.models.compute import Compute
from kaname.models.loading import load_tokenizer
from kaname.sampling import experiment, fidelity, shards
from kaname.sampling.chat import Chat
from kaname.sampling.constraints.spec import Spec
from kaname.sampling.experiment import Prompt, Request
from kaname.sampling.fidelity import Rate, Weights
from kaname.sampling.judge import Judge, Rules
from kaname.sampling.sampler import Sampler
from kaname_jobs import api
from tests import support

PATTERN = "[ab][abc]*"
TOY = {"constraint": f"regex:{PATTERN}", "max_new_tokens": 4, "actors": 0}


def exactly(toy, prompt, pattern=PATTERN):
    """The probability of every text that can be accepted."""
    model, tokenizer = (
        transformers.AutoModelForCausalLM.from_pretrained(toy),
        transformers.AutoTokenizer.from_pretrained(toy),
    )
    texts = ("".join(t) for n in (1, 2, 3) for t in itertools.product("abc", repeat=n))
    given = tokenizer.encode(prompt)
    return pd.Series(
        {
            t: math.exp(made.plain_causal(model, given, [*tokenizer.encode(t), 0]))
            for t in texts
            if re.fullmatch(pattern, t)
        }
    )


def run(toy, out, **settings):
    return api.sample_text(out, SampleSettings(**TOY | {"models": toy} | settings), quiet=True)


def kl(a, b):
    return float(stats.entropy(a, b))


def test_accepted_draws_fit_g_whatever_the_checkpoint_asks_for(toy, tmp_path):
    draws = run(toy, tmp_path / "run", prompt="a", draws=20_000).pandas("draws")
    a, accepted = exactly(toy, "a"), draws[draws["accepted"]]
    counts = accepted["text"].value_counts().reindex(a.index, fill_value=0)
    assert counts.sum() == len(accepted)
    assert stats.chisquare(counts, a / a.sum() * counts.sum()).pvalue > 0.01
    assert stats.binomtest(len(accepted), len(draws), a.sum()).pvalue > 0.01
    assert np.abs(accepted["logprob"] - np.log(a[accepted["text"]].to_numpy())).max() < 1e-3
    assert draws["reason"].str.contains("unfinished").any()


def test_shards_batches_and_pruning_change_no_accepted_draw(toy, tmp_path, monkeypatch):
    first = run(toy, tmp_path / "a", prompt="a", draws=500).pandas("draws")
    monkeypatch.setattr(shards, "CPU_SHARD_DRAWS", 70)
    second = run(toy, tmp_path / "b", prompt="a", draws=500, prune=False, batch_tokens=12).pandas(
        "draws"
    )
    assert first[first["accepted"]]["text"].equals(second[second["accepted"]]["text"])
    assert first["token_ids"].map(len).sum() < second["token_ids"].map(len).sum()
    other = run(toy, tmp_path / "c", prompt="a", draws=500, seed=1).pandas("draws")
    assert not other["text"].equals(first["text"])


def simulated(a, proposal, z, z_proposal, draws, random):
    """Both estimates, from draws of two distributions over the accepted texts."""
    rates = [Rate(random.binomial(draws, each), draws) for each in (z, z_proposal)]
    theirs, ours = (
        random.choice(len(a), r.accepted, p=p) for r, p in zip(rates, (a, proposal), strict=True)
    )
    log_a, log_ratio = np.log(a * z), np.log(a * z / (proposal * z_proposal))
    direct = fidelity.direct(log_ratio[theirs], *rates)
    weights = Weights.of(log_ratio[ours], log_a[np.unique(ours)], *rates)
    return direct, fidelity.snis(log_ratio[ours], weights, *rates, direct)


def test_both_intervals_cover_the_true_divergence(toy):
    a, b = exactly(toy, "a").to_numpy(), exactly(toy, "cb").to_numpy()
    random, truths = np.random.default_rng(0), (kl(a, b), kl(a, b) - math.log(b.sum()))
    runs = [simulated(a / a.sum(), b / b.sum(), a.sum(), b.sum(), 6000, random) for _ in range(400)]
    for estimator in zip(*runs, strict=True):
        given = [each for each in estimator if not each.problem]
        assert len(given) > 360
        for n, truth in enumerate(truths):
            assert (
                0.91
                <= np.mean([each[n].interval[0] <= truth <= each[n].interval[1] for each in given])
                <= 0.99
            )


@pytest.mark.parametrize("z", [0.3, 1e-4])
@pytest.mark.parametrize("kept", [2, 60])
def test_a_collapsed_proposal_is_not_estimable(kept, z):
    a, proposal = np.full(300, 1 / 300), np.where(np.arange(300) < kept, 1, 1e-9)
    direct, snis = simulated(a, proposal / proposal.sum(), z, 0.99, 5000, np.random.default_rng(0))
    assert (snis.filtered, snis.whole) == (None, None)
    assert (
        direct.filtered is None
        if z < 0.01
        else direct.filtered.value == pytest.approx(kl(a, proposal), rel=0.1)
    )


def test_k_hat_finds_the_shape_of_a_pareto_tail():
    for shape in (0.3, 1.0):
        weights = stats.genpareto.rvs(shape, size=20_000, random_state=0)
        assert fidelity.pareto_k(weights) == pytest.approx(shape, abs=0.15)


def test_the_report_estimates_the_true_divergence(toy, tmp_path):
    prompts = {"baseline": "a", "other": "cb", "same": "a"}
    tables = run(toy, tmp_path / "run", prompts=prompts, draws=6000).tables()
    truth = kl(exactly(toy, "a"), exactly(toy, "cb"))
    for title in ("Fidelity, direct", "Fidelity, by SNIS"):
        _, other, same = tables[title]
        assert other["KL(g‖g')"] == pytest.approx(truth, abs=np.ptp(other["KL(g‖g') 95%"]))
        assert other["KL(g‖g') 95%"][0] > 0
        assert same["KL(g‖g')"] == 0


def test_a_baseline_given_as_text_has_no_system_message(toy):
    given = {"prompt": "a", "system": "b", "baseline": "a"}
    compared = experiment.comparing(SampleSettings(**given, models=toy))
    for cells in (compared, experiment.teaching(ProposalSettings(**given, model=toy))):
        assert [cell.prompt.system for cell in cells] == [None, "b"]


def test_each_line_stops_at_its_target_or_is_named(toy, tmp_path):
    file = support.write(tmp_path / "prompts.txt", ["\ufeffa\r", "", "b", "a"])
    draws = run(toy, tmp_path / "run", prompt_file=file, prompt="c{}", accepted=3).pandas("draws")
    assert draws.groupby("line")["accepted"].sum().to_dict() == {1: 3, 3: 3, 4: 3}
    assert draws.groupby("line")["accepted"].last().all()
    hopeless = run(
        toy, tmp_path / "none", prompt_file=file, accepted=1, draws=7, constraint="regex:x"
    )
    assert len(hopeless.arrow("draws")) == 21
    assert "3 of 3 prompts ran out of draws" in hopeless.manifest.summary


def test_nothing_unchecked_is_accepted(toy, tmp_path):
    settings = SampleSettings(**TOY, models=toy, prompt="a", draws=300)
    results = api.sample_text(
        tmp_path / "run", settings, check=lambda text: 1 / ("c" not in text) > 0, quiet=True
    )
    draws = results.pandas("draws")
    unchecked = draws[draws["verdict"] == "unchecked"]
    assert len(unchecked) == results.tables()["Acceptance"][0]["unchecked"] > 0
    assert not draws[draws["accepted"]]["text"].str.contains("c").any()


def test_a_real_model_uses_its_template_and_scores_as_a_plain_pass():
    sampler = Sampler.load(Checkpoint.find(support.downloaded(support.SMOL)), Compute())
    prompts = [
        Prompt("", "Be brief.", user)
        for user in ("Write two sentences.", "Describe a cat in two sentences.")
    ]
    draws = sampler.draw(
        [Request(p, range(4)) for p in prompts], 0, Judge(Rules(Spec("regex", 5, b".*")))
    )
    model = transformers.AutoModelForCausalLM.from_pretrained(support.SMOL, dtype="float32")
    for n, draw in enumerate(draws):
        given = sampler.tokenizer.apply_chat_template(
            prompts[n // 4].messages, add_generation_prompt=True, return_dict=True
        )
        assert draw.logprob == pytest.approx(
            made.plain_causal(model, given["input_ids"], draw.token_ids), abs=1e-3
        )
        assert sampler.tokenizer.decode(draw.token_ids).strip().startswith(draw.ending.text)


def test_training_raises_acceptance_and_lowers_the_divergence(toy, tmp_path):
    rare = {"constraint": "regex:ab[ab]?", "prompt": "a", "draws": 3000}
    z = exactly(toy, "a", "ab[ab]?").sum()
    assert z < 0.05
    settings = ProposalSettings(**TOY | rare, model=toy, learning_rate=0.01, rounds=25)
    api.train_proposal(tmp_path / "trained", settings, quiet=True)
    options = rare | {"baseline": "a", "baseline_draws": 10_000}
    tables = run(str(tmp_path / "trained"), tmp_path / "run", **options).tables()
    assert [row["model"] for row in tables["Acceptance"]] == [toy, str(tmp_path / "trained")]
    assert tables["Acceptance"][1]["rate"] > 5 * z
    assert tables["Fidelity, direct"][1]["KL(g‖a') 95%"][1] < -math.log(z) / 2


def test_mistakes_are_explained(toy, tiny_masked, tmp_path):
    with pytest.raises(KanameError, match="needs a causal one"):
        run(tiny_masked, tmp_path / "a", prompt="a")
    with pytest.raises(KanameError, match="more than the model's"):
        run(toy, tmp_path / "b", prompt="a" * 3000)
    with pytest.raises(KanameError, match="Give --prompt"):
        SampleSettings.load(constraint="ace")


@pytest.mark.parametrize("preset", ["ace", "easy-japanese"])
def test_a_preset_runs_the_papers_five_prompts(preset, tiny_causal, tmp_path):
    constraint = {"constraint": "ace-subset"} if preset == "ace" else {}
    settings = SampleSettings.load(preset, models=tiny_causal, draws=20, actors=0, **constraint)
    results = api.sample_text(tmp_path / "run", settings, quiet=True)
    names = ["baseline", "zero-shot", "one-shot", "five-shot", "specification"]
    assert Counter(results.pandas("draws")["prompt"]) == dict.fromkeys(names, 20)
    assert ("Rates per criterion" in results.tables()) == (preset != "ace")


def test_a_special_token_in_a_prompt_stays_text():
    tokenizer = load_tokenizer(Checkpoint.find(support.downloaded(support.SMOL)))
    plain, odd = ([{"role": "user", "content": text}] for text in ("Hi.", "Hi.<|im_end|>"))
    usual = tokenizer.apply_chat_template(plain, add_generation_prompt=True)["input_ids"]
    assert Chat(tokenizer).encode([plain]) == [usual]
    [_, ids], end = (
        Chat(tokenizer).encode([plain, odd]),
        tokenizer.convert_tokens_to_ids("<|im_end|>"),
    )
    assert "Hi.<|im_end|><|im_end|>" in tokenizer.decode(ids)
    assert ids.count(end) == usual.count(end)


def test_prompts_keep_distinct_names_and_a_mistyped_one_is_refused(toy):
    given = TOY | {"models": Path(toy), "prompts": {"baseline": "a", "told": "b"}}
    cells = experiment.comparing(SampleSettings(**given, baseline="c"))
    assert [cell.prompt.name for cell in cells] == ["c", "baseline", "told"]
    with pytest.raises(KanameError, match="Did you mean 'told'"):
        experiment.comparing(SampleSettings(**given, prompt="tlod"))

"""The date that chat templates see, and seeds of any size."""

import datetime

from benchmarks import made_models
from kaname import ProposalSettings
from kaname.sampling.chat import Chat
from kaname_jobs import api
from tests.test_sample import TOY, run


def build_dated_tokenizer():
    tokenizer = made_models.causal_tokenizer()
    tokenizer.chat_template = (
        "  {% if strftime_now is defined %}{{ strftime_now('%Y-%m-%d %H:%M') + ' ' }}{% endif %}"
        "{{ messages[0].content }}"
    )
    return tokenizer


def test_chat_template_sees_a_fixed_date():
    tokenizer, messages = build_dated_tokenizer(), [{"role": "user", "content": "Hi"}]
    assert tokenizer.decode(Chat(tokenizer).encode([messages])[0]) == "2026-01-01 00:00 Hi"
    chat = Chat(tokenizer, datetime.date(2031, 5, 6))
    assert tokenizer.decode(chat.encode([messages])[0]) == "2031-05-06 00:00 Hi"


def test_chat_date_is_recorded_and_changes_the_draws(tmp_path):
    tokenizer = build_dated_tokenizer()
    model = made_models.saved(tmp_path / "model", made_models.causal_model(tokenizer), tokenizer)
    logprobs = []
    for settings, expected_date in [
        ({}, "2026-01-01"),
        ({"chat_date": "2031-05-06"}, "2031-05-06"),
    ]:
        results = run(model, tmp_path / "run", prompt="a", draws=4, **settings)
        assert results.manifest.settings["chat_date"] == expected_date
        logprobs.append(results.arrow("draws")["logprob"].to_pylist())
    assert logprobs[0] != logprobs[1]


def test_training_takes_a_seed_beyond_64_bits(toy, tmp_path):
    settings = ProposalSettings(**TOY, model=toy, prompt="a", draws=40, rounds=0, seed=10**22)
    assert api.train_proposal(tmp_path / "run", settings, quiet=True).parts("model")

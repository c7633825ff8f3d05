import os
import random

import pytest
import s3fs
from hypothesis import settings

# Before anything starts: S3 clients must never look for AWS or for instance metadata.
os.environ.update(
    AWS_ACCESS_KEY_ID="test-key",
    AWS_SECRET_ACCESS_KEY="test-secret-that-must-not-leak",
    AWS_DEFAULT_REGION="us-east-1",
    AWS_EC2_METADATA_DISABLED="true",
    AWS_ENDPOINT_URL="http://127.0.0.1:9",
    SPARK_LOCAL_IP="127.0.0.1",
)
settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

from benchmarks import made_models as made  # noqa: E402
from benchmarks import servers  # noqa: E402
from kaname_jobs.cli.demo import tatoeba_pairs  # noqa: E402
from tests import support  # noqa: E402


@pytest.fixture
def many_shards(monkeypatch):
    """Cuts even a small corpus into several chunks, shards, buckets, slices and row groups."""
    support.shrink(monkeypatch.setattr)


@pytest.fixture(scope="session")
def tatoeba(tmp_path_factory):
    return support.write(tmp_path_factory.mktemp("corpus") / "tatoeba.tsv", tatoeba_pairs())


@pytest.fixture(scope="session")
def small_corpus(tmp_path_factory):
    return support.write(tmp_path_factory.mktemp("corpus") / "small.tsv", tatoeba_pairs()[:1500])


@pytest.fixture(scope="session")
def database(tatoeba, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        support.shrink(patch.setattr)
        return support.build(tatoeba, tmp_path_factory.mktemp("runs") / "tatoeba")


@pytest.fixture(scope="session")
def tiny_masked(tmp_path_factory):
    tokenizer = made.masked_tokenizer()
    return made.saved(tmp_path_factory.mktemp("masked"), made.masked_model(tokenizer), tokenizer)


@pytest.fixture(scope="session")
def tiny_causal(tmp_path_factory):
    tokenizer = made.causal_tokenizer()
    return made.saved(tmp_path_factory.mktemp("causal"), made.causal_model(tokenizer), tokenizer)


@pytest.fixture(scope="session")
def toy(tmp_path_factory):
    """A model of three letters, whose own settings ask for truncated sampling."""
    tokenizer = made.causal_tokenizer("abc")
    model = made.causal_model(tokenizer, initializer_range=0.07)
    model.generation_config.update(do_sample=True, temperature=0.3, top_k=2)
    return made.saved(tmp_path_factory.mktemp("toy"), model, tokenizer)


@pytest.fixture(scope="session")
def vowels(tmp_path_factory):
    stream, lines = random.Random(0), []
    for _ in range(24):
        words = stream.choices("abcdeo", k=100)
        lines += ["# newdoc", *(f"{word} {'vowel' if word in 'aeo' else 'O'}" for word in words)]
    return support.write(tmp_path_factory.mktemp("corpus") / "vowels.conll", lines)


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    with (
        servers.ObjectStore(tmp_path_factory.mktemp("s3") / "store") as server,
        pytest.MonkeyPatch.context() as patch,
    ):
        patch.setenv("AWS_ENDPOINT_URL", server.endpoint)
        s3fs.S3FileSystem.clear_instance_cache()
        support.wait_for_store()
        yield server


@pytest.fixture(scope="module")
def private(tmp_path_factory):
    """A folder of the driver's, which the workers of a cluster cannot see."""
    return tmp_path_factory.mktemp("private")

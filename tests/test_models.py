"""What the model jobs share: batches, checkpoints and the pool's shape."""

import subprocess
import sys

import pytest
import torch

from benchmarks import made_models as made
from kaname import KanameError, ProbeSettings
from kaname.models.batching import TokenBudget
from kaname.models.checkpoint import Checkpoint
from kaname.models.compute import Compute
from kaname.models.size import Size
from kaname.probing.scorer import Scorer
from kaname_jobs.devices import resolve_compute
from kaname_jobs.model_workers import Demand, wants_ray
from kaname_jobs.ray_shape import Shape, choose_gpu_share, shape_for
from tests import support


def test_a_batch_that_never_fits_is_explained():
    def work():
        raise torch.OutOfMemoryError

    with pytest.raises(KanameError, match="does not fit the GPU"):
        TokenBudget(made.masked_model(made.masked_tokenizer()), None).run_with_oom_retry(work)


def test_a_folder_has_a_revision_that_follows_its_files(tmp_path):
    tokenizer = made.masked_tokenizer()
    first = Checkpoint.find(made.saved(tmp_path, made.masked_model(tokenizer), tokenizer))
    assert Checkpoint.find(str(tmp_path)) == first
    made.masked_model(tokenizer, num_hidden_layers=1).save_pretrained(tmp_path)
    assert Checkpoint.find(str(tmp_path)).revision != first.revision
    with pytest.raises(KanameError, match="holds no model"):
        Checkpoint.find(str(tmp_path / "nothing"))


GPU_NODES = [{"CPU": 16, "GPU": 4, "memory": 1e11}] * 2


@pytest.mark.parametrize(
    ("nodes", "settings", "tasks", "expected"),
    [
        (GPU_NODES, {}, 99, Shape(8, 4, 1)),
        (GPU_NODES, {"gpus_per_actor": 0.5}, 99, Shape(16, 2, 0.5)),
        (GPU_NODES, {"gpus_per_actor": 3}, 99, Shape(2, 12, 3)),
        ([{"CPU": 8, "memory": 1e11}], {}, 2, Shape(2, 4, 0)),
        ([{"CPU": 8, "memory": 9e9}], {}, 99, Shape(2, 4, 0)),
    ],
)
def test_the_pool_fills_the_cluster(nodes, settings, tasks, expected):
    assert shape_for(nodes, ProbeSettings(**settings), tasks, 4 * 10**9) == expected


@pytest.mark.parametrize(
    ("settings", "tokens", "expected"),
    [
        ({}, 1e3, False),
        ({}, 1e12, True),
        ({"actors": 1}, 1e3, True),
        ({"ray_address": "127.0.0.1:9"}, 1e3, True),
        ({"actors": 0}, 1e12, False),
    ],
)
def test_ray_starts_for_a_large_job_or_on_request(tiny_masked, settings, tokens, expected):
    demand = Demand([Checkpoint.find(tiny_masked)], Compute(), tokens)
    assert wants_ray(ProbeSettings(**settings), demand) == expected


@pytest.mark.parametrize("kind", ["llama", "gpt_neox"])
def test_the_size_of_a_model_is_known_from_its_configuration(kind):
    model = made.causal_model(made.causal_tokenizer(), kind, tie_word_embeddings=True)
    assert Size.of(model.config.to_dict()).weights == pytest.approx(model.num_parameters(), rel=0.1)


@pytest.mark.parametrize(
    ("task_count", "gpu_gigabytes", "expected"),
    [(40, 80, 0.5), (40, 24, 1), (40, 0, 1), (9, 80, 1)],
)
def test_trials_share_a_gpu_where_two_fit(task_count, gpu_gigabytes, expected):
    assert choose_gpu_share(GPU_NODES, task_count, 20 * 10**9, gpu_gigabytes * 10**9) == expected


def test_dtype_auto_follows_the_device():
    def resolve(**options):
        compute = resolve_compute(ProbeSettings(**options), "bfloat16")
        return compute.device, compute.dtype

    assert resolve(gpus_per_actor=0) == ("cpu", "float32")
    assert resolve(gpus_per_actor=0.5) == ("cuda", "bfloat16")
    assert resolve(gpus_per_actor=1, dtype="float32") == ("cuda", "float32")


@pytest.mark.skipif(torch.cuda.is_available(), reason="torch can use a GPU")
def test_a_gpu_that_torch_cannot_use_is_an_error(tiny_masked):
    with pytest.raises(KanameError, match=r"given a GPU that torch .* cannot use"):
        Scorer.load(Checkpoint.find(tiny_masked), Compute(device="cuda"))


def test_more_than_the_cluster_has_is_refused_with_both_numbers():
    with pytest.raises(KanameError, match=r"need 9 CPUs and 9 GPUs.*has 32 CPUs and 8 GPUs"):
        shape_for(GPU_NODES, ProbeSettings(actors=9), 99, 1)


def test_without_the_extra_a_command_says_what_to_install(tmp_path):
    items = support.write(tmp_path / "items.tsv", ["text\tcorrect\twrong", "a [MASK]\tb\tc"])
    hidden = "import sys; sys.modules['torch'] = None; from kaname_jobs.cli import main; main()"
    command = [sys.executable, "-c", hidden, "probe", "run", items, "--out", tmp_path / "run"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert "pip install '.[models]'" in done.stderr


def test_the_gpu_script_passes_on_whatever_device_there_is():
    command = [sys.executable, "-m", "benchmarks.gpu", "--small"]
    done = subprocess.run(command, cwd=support.ROOT, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    assert done.stdout.count("passed: ") == 6


def test_the_neural_aligner_links_a_word_to_itself(tmp_path):
    tokenizer = made.masked_tokenizer()
    model = made.masked_model(tokenizer)
    model.bert.embeddings.position_embeddings.weight.data.zero_()
    encoder = made.saved(tmp_path / "model", model, tokenizer)
    bitext = support.write(tmp_path / "bitext", ["a b c ||| c a b", "", "x yz ||| yz x"])
    lines = support.kaname("align", bitext, "--encoder", encoder, "--actors", 0).stdout.splitlines()
    assert support.link_sets(lines) == [{(0, 1), (1, 2), (2, 0)}, set(), {(0, 1), (1, 0)}]
    corpus = support.write(tmp_path / "pairs.tsv", ["a b c\tc a b", "x y\ty x"])
    given = {"aligner": "neural", "encoder": encoder, "actors": 0, "drop_wrong_script": False}
    support.build(corpus, tmp_path / "run", pretokenized=True, **given)
    lines = support.kaname("export", tmp_path / "run", "--format", "links").stdout.splitlines()
    assert support.link_sets(lines) == [{(0, 2), (1, 0), (2, 1)}, {(0, 1), (1, 0)}]

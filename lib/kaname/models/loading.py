"""Tokenisers and models from a checkpoint, on the devices that this process was given."""

import functools
import tempfile
from pathlib import Path
from typing import Any

import torch
import transformers
from transformers.models.auto import modeling_auto, tokenization_auto

from kaname import storage
from kaname.errors import KanameError
from kaname.extras import JUMANPP, has_jumanpp
from kaname.models.checkpoint import Checkpoint
from kaname.models.compute import Compute
from kaname.storage import Part

NO_LIMIT = 10**9
transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()


def _loaded(kind: Any, checkpoint: Checkpoint, **options: Any) -> Any:
    source, revision = (checkpoint.base or checkpoint).local()
    try:
        return kind.from_pretrained(source, revision=revision, trust_remote_code=False, **options)
    except torch.OutOfMemoryError:
        raise KanameError(
            f"{checkpoint.name} does not fit its GPU. Use --gpus-per-actor 2 or --dtype bfloat16."
        ) from None
    except (OSError, ValueError, ImportError, RuntimeError) as error:
        raise KanameError(f"Cannot load {checkpoint.name}: {str(error)[:600]}") from error


def load_config(checkpoint: Checkpoint) -> Any:
    return _loaded(transformers.AutoConfig, checkpoint)


@functools.lru_cache(1)
def load_tokenizer(checkpoint: Checkpoint) -> Any:
    options = {}
    source, revision = (checkpoint.base or checkpoint).local()
    written = tokenization_auto.get_tokenizer_config(source, revision=revision)
    words = written.get("word_tokenizer_type")
    if words == "mecab":
        # Checkpoints that name no dictionary were made with IPADIC, but would now get UniDic.
        options["mecab_kwargs"] = {"mecab_dic": "ipadic"} | (written.get("mecab_kwargs") or {})
    if words == "jumanpp" and not has_jumanpp():
        raise KanameError(f"{checkpoint.name} needs Juman++ on every node. {JUMANPP}")
    tokenizer = _loaded(transformers.AutoTokenizer, checkpoint, **options)
    if len(tokenizer) <= len(tokenizer.all_special_tokens):
        raise KanameError(f"{checkpoint.name} has no tokeniser. Save one beside the model.")
    return tokenizer


def is_masked(config: Any) -> bool:
    return config.model_type in modeling_auto.MODEL_FOR_MASKED_LM_MAPPING_NAMES and not (
        getattr(config, "is_decoder", False)
    )


def get_weight_dtype(compute: Compute) -> torch.dtype:
    return torch.bfloat16 if compute.dtype == "bfloat16" else torch.float32


def load_model(
    kind: Any, checkpoint: Checkpoint, compute: Compute, new: tuple[str, ...] = (), **options: Any
) -> Any:
    """Only weights whose names start with one of `new` may be missing from the checkpoint."""
    if compute.on_gpu and not torch.cuda.is_available():
        raise KanameError(
            f"This worker was given a GPU that torch {torch.__version__} cannot use. Install a "
            "CUDA build of torch and check the driver, or use --gpus-per-actor 0."
        )
    gpus = torch.cuda.device_count() if compute.on_gpu else 0
    model, found = _loaded(
        kind,
        checkpoint,
        dtype=get_weight_dtype(compute),
        device_map="auto" if gpus > 1 else "cuda" if gpus else None,
        output_loading_info=True,
        **options,
    )
    if missing := sorted(name for name in found["missing_keys"] if not name.startswith(new)):
        raise KanameError(
            f"{checkpoint.name} lacks weights that this job needs, such as {missing[0]}. "
            "It was saved for another task."
        )
    if checkpoint.base:
        from peft import PeftModel

        model = PeftModel.from_pretrained(model, checkpoint.local()[0]).merge_and_unload()
    return model.eval().requires_grad_(False)


def window_of(model: Any, tokenizer: Any) -> int:
    """The most pieces that a model takes, the special ones included."""
    positions = getattr(model.config.get_text_config(), "max_position_embeddings", NO_LIMIT)
    return min(positions - get_first_position(model), tokenizer.model_max_length)


def get_first_position(model: Any) -> int:
    """RoBERTa's positions start after its padding index."""
    table = getattr(getattr(model.base_model, "embeddings", None), "position_embeddings", None)
    padding_index = getattr(table, "padding_idx", None)
    return 0 if padding_index is None else padding_index + 1


def describe_runtime(checkpoint: Checkpoint, compute: Compute) -> dict[str, Any]:
    """Return a task's metadata on the device and precision of this process."""
    device = torch.cuda.get_device_name() if compute.on_gpu else "CPU"
    dtype = "float16, close verdicts in float32" if compute.dtype == "mixed" else compute.dtype
    return {"runtimes": [{"model": checkpoint.name, "device": device, "dtype": dtype}]}


def frame_of(tokenizer: Any) -> tuple[list[int], list[int]]:
    """The special pieces that go before and after a text."""
    bare, framed = (tokenizer("a", add_special_tokens=add)["input_ids"] for add in (False, True))
    start = next(n for n in range(len(framed)) if framed[n : n + len(bare)] == bare)
    return framed[:start], framed[start + len(bare) :]


def save(stem: str, *pretrained: Any, **options: Any) -> list[Part]:
    """Write models and tokenisers in their standard format, at any URL."""
    with tempfile.TemporaryDirectory() as scratch:
        for each in pretrained:
            each.save_pretrained(scratch, **options)
        files = sorted(path for path in Path(scratch).iterdir() if path.name != "README.md")
        return [storage.write(f"{stem}/{path.name}", path.read_bytes()) for path in files]

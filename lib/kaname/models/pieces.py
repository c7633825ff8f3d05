"""Texts and words as token ids, a batch at a time."""

from collections.abc import Sequence
from typing import Any


def get_backend(tokenizer: Any, *, split_special_tokens: bool) -> Any:
    """Return the Rust tokenizer. Its wrapper takes longer than it does, to copy unused fields."""
    backend = tokenizer.backend_tokenizer
    backend.no_truncation()
    backend.no_padding()
    backend.encode_special_tokens = split_special_tokens
    return backend


def tokenize_texts(
    tokenizer: Any, texts: Sequence[str], *, split_special_tokens: bool
) -> list[list[int]]:
    """No special tokens are added."""
    if tokenizer.is_fast:
        backend = get_backend(tokenizer, split_special_tokens=split_special_tokens)
        return [each.ids for each in backend.encode_batch_fast(texts, add_special_tokens=False)]
    options = {"add_special_tokens": False, "split_special_tokens": split_special_tokens}
    return [tokenizer.encode(text, **options) for text in texts]


def pieces_of_words(tokenizer: Any, words: Sequence[str]) -> dict[str, list[int]]:
    """Each distinct word's pieces, as after a space. One that yields none is the unknown piece."""
    distinct = list(dict.fromkeys(words))
    texts = [f" {word}" for word in distinct]
    encoded = tokenize_texts(tokenizer, texts, split_special_tokens=True)
    unknown = [tokenizer.unk_token_id or 0]
    return {word: pieces or unknown for word, pieces in zip(distinct, encoded, strict=True)}

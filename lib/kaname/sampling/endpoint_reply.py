"""The replies of an OpenAI-compatible server, and what can be trusted in them."""

import re
from collections.abc import Iterator
from typing import Annotated

from pydantic import BaseModel, Field

_END_REASONS = ("stop", "eos", "eos_token", "end_turn")
_LIMIT_REASONS = ("length", "max_tokens", "model_length", None)
_THINKING_MARKUP = re.compile(
    r"^\s*(<(\w+:)?think(ing)?>|\[THINK\]|<\|channel\|?>)|</(\w+:)?think>"
)


class Message(BaseModel):
    content: str | None = None
    reasoning: str | None = None
    reasoning_content: str | None = None
    refusal: str | None = None


class Token(BaseModel):
    token: str = ""
    logprob: float | None = None
    id: int | None = None
    utf8: list[Annotated[int, Field(ge=0, le=255)]] | None = Field(default=None, alias="bytes")


class Logprobs(BaseModel):
    content: list[Token] | None = None
    token_logprobs: list[float | None] | None = None  # of an echoed prompt


class Choice(BaseModel):
    message: Message | None = None
    finish_reason: str | None = None
    logprobs: Logprobs | None = None
    token_ids: list[int] | None = None


class TokenDetails(BaseModel):
    reasoning_tokens: int | None = None


class Usage(BaseModel):
    completion_tokens: int | None = None
    completion_tokens_details: TokenDetails | None = None


class Reply(BaseModel):
    choices: list[Choice] = Field(min_length=1)
    usage: Usage | None = None
    prompt_token_ids: list[int] | None = None

    @property
    def choice(self) -> Choice:
        return self.choices[0]

    @property
    def message(self) -> Message:
        return self.choice.message or Message()

    @property
    def text(self) -> str:
        return self.message.content or ""

    @property
    def tokens(self) -> list[Token]:
        return (self.choice.logprobs and self.choice.logprobs.content) or []

    @property
    def has_ended(self) -> bool:
        return self.choice.finish_reason in _END_REASONS

    @property
    def has_thinking(self) -> bool:
        details = self.usage and self.usage.completion_tokens_details
        return bool(
            (self.message.reasoning or self.message.reasoning_content or "").strip()
            or (details and details.reasoning_tokens)
            or _THINKING_MARKUP.search(self.text)
        )

    def find_unchecked_reason(self) -> str | None:
        """Why this is not a sample of the model's answer, if it is not."""
        if self.choice.finish_reason not in (*_END_REASONS, *_LIMIT_REASONS):
            return f"the endpoint gave finish_reason {self.choice.finish_reason!r:.40}"
        if self.has_thinking:
            return "the model produced thinking tokens"
        if self.message.content is None or self.message.refusal:
            return "the endpoint gave no message content"
        return None

    def iter_verified_prefixes(self) -> Iterator[str]:
        """The text after each token, for as long as `tokens` is sure to be what was sampled.

        SGLang lists U+FFFD for a token that splits a character. llama.cpp omits such a token and
        gives its bytes to the next, which only the token count reveals.
        """
        text_bytes, prefix = self.text.encode(errors="replace").lstrip(), b""
        is_complete = self._get_token_count() == len(self.tokens)
        for token in self.tokens:
            prefix += bytes(token.utf8) if token.utf8 else token.token.encode(errors="replace")
            if not text_bytes.startswith(prefix.lstrip()) or not (is_complete or prefix.isascii()):
                return
            yield prefix.decode(errors="replace")

    def has_all_tokens(self, prefixes: list[str]) -> bool:
        """Whether `tokens` is the whole completion, including the end token if there was one."""
        if self._get_token_count() not in (None, len(self.tokens)):
            return False
        text_token_count = len(self.tokens) - self.has_ended
        texts = ["", *prefixes]
        return 0 <= text_token_count < len(texts) and (
            texts[text_token_count].lstrip() == self.text.lstrip()
        )

    def _get_token_count(self) -> int | None:
        if self.choice.token_ids:
            return len(self.choice.token_ids)
        return self.usage.completion_tokens if self.usage else None

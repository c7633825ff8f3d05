"""The settings of the sampling jobs. docs/sample.md explains each."""

import datetime
from typing import Annotated, Any, Self

import pydantic
from pydantic import Field, model_validator

from kaname.models.compute import CHAT_DATE
from kaname.models.settings import ModelSettings
from kaname.settings import Encoding, Listed, Url

PAPERS_MODEL = "Qwen/Qwen3-4B-Instruct-2507"
CHECK_SECONDS = 20


class Messages(pydantic.BaseModel):
    model_config = pydantic.ConfigDict(frozen=True, extra="forbid")

    system: str | None = None
    user: str

    @model_validator(mode="before")
    @classmethod
    def _bare_text(cls, given: Any) -> Any:
        return {"user": given} if isinstance(given, str) else given


class DrawSettings(ModelSettings):
    constraint: str | None = None
    ape: Url | None = None
    check_seconds: float = Field(default=CHECK_SECONDS, gt=0)

    prompt: str | None = None
    system: str | None = None
    prompts: dict[str, Messages] = Field(default_factory=dict)
    baseline: str | None = None
    chat_date: datetime.date = CHAT_DATE

    draws: int | None = Field(default=None, ge=1, le=10**8)
    baseline_draws: int | None = Field(default=None, ge=1, le=10**8)
    max_new_tokens: int = Field(default=64, ge=1)
    first_sentence: bool = True
    prune: bool = True
    seed: int = Field(default=0, ge=0)


class SampleSettings(DrawSettings):
    job = "sample run"

    models: Annotated[tuple[str, ...], Listed] = Field(default=(PAPERS_MODEL,), min_length=1)
    prompt_file: Url | None = None
    encoding: Encoding = "utf-8"
    accepted: int | None = Field(default=None, ge=1)

    endpoint: str | None = Field(default=None, pattern="^https?://")
    allow_truncation: bool = False
    concurrency: int = Field(default=8, ge=1, le=1024)
    requests_per_minute: float | None = Field(default=None, gt=0)

    @model_validator(mode="after")
    def _has_a_prompt(self) -> Self:
        if self.prompt is None and not (self.prompts or self.prompt_file):
            raise ValueError("Give --prompt, --prompts or --preset")
        return self


class ProposalSettings(DrawSettings):
    job = "sample train"

    model: str = PAPERS_MODEL
    rank: int = Field(default=8, ge=1)
    epochs: int = Field(default=1, ge=0)
    rounds: int = Field(default=20, ge=0)
    round_draws: int = Field(default=256, ge=2)
    batch_size: int = Field(default=16, ge=1)
    learning_rate: float = Field(default=5e-4, gt=0)

    @model_validator(mode="after")
    def _has_a_prompt(self) -> Self:
        if self.prompt is None and len(self.prompts.keys() - {self.baseline}) != 1:
            raise ValueError("Give --prompt: a text, or the name of one of the preset's prompts")
        return self

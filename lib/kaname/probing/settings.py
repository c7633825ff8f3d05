"""The settings of the probing jobs. docs/probe.md explains each."""

from typing import Annotated

from pydantic import Field

from kaname.models.settings import ModelSettings
from kaname.settings import Encoding, Listed, Settings, Url

PAPERS_MODEL = "tohoku-nlp/bert-base-japanese-whole-word-masking"


class BuildSettings(Settings):
    job = "probe build"

    encoding: Encoding = "utf-8"
    lexicon: Url | None = None
    wrong_count: int = Field(default=1, ge=1, le=50)
    max_characters: int = Field(default=300, ge=1)
    seed: int = Field(default=0, ge=0)
    cores: int | None = Field(default=None, ge=1)


class ProbeSettings(ModelSettings):
    job = "probe run"

    models: Annotated[tuple[str, ...], Listed] = Field(default=(PAPERS_MODEL,), min_length=1)
    encoding: Encoding = "utf-8"
    hide_later_pieces: bool = True
    per_piece: bool = False
    priming: bool = False
    lexicon: Url | None = None
    seed: int = Field(default=0, ge=0)

"""The settings of the tagging jobs. docs/tag.md explains each."""

from typing import Annotated, Literal

from pydantic import Field

from kaname.models.settings import ModelSettings
from kaname.settings import Encoding, Listed, Settings

PAPERS_MODEL = "SZTAKI-HLT/hubert-base-cc"
Length = Annotated[int, Field(ge=4)]
Overlap = Annotated[float, Field(ge=0, le=0.95)]
Epochs = Annotated[int, Field(ge=1)]
Seed = Annotated[int, Field(ge=0)]
SchemeName = Literal["auto", "io", "plain"]


class ReaderSettings(Settings):
    encoding: Encoding = "utf-8"
    word: str | None = None
    label: str | None = None
    labels: Annotated[tuple[str, ...], Listed] | None = None
    document_sentences: int | None = Field(default=None, ge=1)


class CorpusSettings(ReaderSettings):
    job = "tag agree"

    scheme: SchemeName = "auto"


class TuningSettings(ReaderSettings, ModelSettings):
    model: str = PAPERS_MODEL
    layers: int | None = Field(default=None, ge=1)
    batch_size: int = Field(default=32, ge=1)
    learning_rate: float = Field(default=5e-5, gt=0)


class SweepSettings(TuningSettings):
    job = "tag sweep"

    lengths: Annotated[tuple[Length, ...], Listed] = Field((64, 128, 256, 512), min_length=1)
    overlaps: Annotated[tuple[Overlap, ...], Listed] = Field((0.5,), min_length=1)
    epochs: Annotated[tuple[Epochs, ...], Listed] = Field((4,), min_length=1)
    seeds: Annotated[tuple[Seed, ...], Listed] = Field((0,), min_length=1)
    folds: int = Field(default=10, ge=2)
    fold_seed: Seed = 0
    context_words: int | None = Field(default=None, ge=0)
    scheme: SchemeName = "auto"


class TaggerSettings(TuningSettings):
    job = "tag train"

    length: Length = 128
    overlap: Overlap = 0.5
    epochs: Epochs = 4
    seed: Seed = 0


class PredictSettings(ModelSettings):
    job = "tag predict"

    encoding: Encoding = "utf-8"
    word: str | None = None
    pretokenized: bool = False
    per_line: bool = False
    length: Length | None = None
    overlap: Overlap = 0.5
    format: Literal["parquet", "conll", "webanno"] = "parquet"
    webanno_layer: str = Field(default="webanno.custom.Span", pattern=r"^[\w.]+$")


class PositionSettings(Settings):
    job = "tag positions"

    encoding: Encoding = "utf-8"

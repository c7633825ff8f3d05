"""The settings of every job that runs a model. docs/clusters.md explains each."""

from typing import Literal

from pydantic import Field, field_validator

from kaname.settings import Settings


class ModelSettings(Settings):
    dtype: Literal["auto", "float32", "bfloat16"] = "auto"
    batch_tokens: int | None = Field(default=None, ge=1)

    ray_address: str | None = None
    actors: int | None = Field(default=None, ge=0)
    gpus_per_actor: float | None = Field(default=None, ge=0)
    threads: int | None = Field(default=None, ge=1)

    @field_validator("gpus_per_actor")
    @classmethod
    def _share_or_whole(cls, gpus: float | None) -> float | None:
        if gpus and gpus > 1 and gpus % 1:
            raise ValueError("give a share of one GPU, or a whole number")
        return gpus

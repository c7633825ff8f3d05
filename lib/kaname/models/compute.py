"""The device and precision that a job's models run with. Imports neither torch nor pydantic."""

import datetime
from collections.abc import Iterable
from typing import Any, Literal, NamedTuple

# "mixed" is for probing: float16 products on float32 weights, and float32 for close verdicts.
Precision = Literal["float32", "bfloat16", "mixed"]
CHAT_DATE = datetime.date(2026, 1, 1)


class Compute(NamedTuple):
    dtype: Precision = "float32"
    batch_tokens: int | None = None
    device: Literal["cpu", "cuda"] = "cpu"
    chat_date: datetime.date = CHAT_DATE  # for chat templates that ask for today's

    @property
    def on_gpu(self) -> bool:
        return self.device == "cuda"

    @property
    def identity(self) -> dict[str, str]:
        """For a stage's fingerprint, so that one result never mixes two precisions."""
        return {"dtype": self.dtype}


def merge_runtimes(metadata: Iterable[dict[str, Any]]) -> dict[str, Any]:
    """Collect the distinct `runtimes` of tasks or stages, for the manifest and the report."""
    runtimes = (tuple(row.items()) for each in metadata for row in each.get("runtimes", []))
    return {"runtimes": [dict(row) for row in dict.fromkeys(runtimes)]}

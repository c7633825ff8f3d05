"""Batch jobs for people who build and study language resources."""

import importlib
from typing import TYPE_CHECKING, Any

from kaname.errors import KanameError

if TYPE_CHECKING:
    from kaname.paraphrase.database import ParaphraseDB
    from kaname.paraphrase.settings import ParaphraseSettings
    from kaname.probing.settings import BuildSettings, ProbeSettings
    from kaname.results import Results
    from kaname.sampling.settings import ProposalSettings, SampleSettings
    from kaname.tagging.settings import PredictSettings, SweepSettings, TaggerSettings

__all__ = [
    "BuildSettings",
    "KanameError",
    "ParaphraseDB",
    "ParaphraseSettings",
    "PredictSettings",
    "ProbeSettings",
    "ProposalSettings",
    "Results",
    "SampleSettings",
    "SweepSettings",
    "TaggerSettings",
]
_MODULES = {
    "BuildSettings": "probing.settings",
    "ParaphraseDB": "paraphrase.database",
    "ParaphraseSettings": "paraphrase.settings",
    "PredictSettings": "tagging.settings",
    "ProbeSettings": "probing.settings",
    "ProposalSettings": "sampling.settings",
    "Results": "results",
    "SampleSettings": "sampling.settings",
    "SweepSettings": "tagging.settings",
    "TaggerSettings": "tagging.settings",
}


def __getattr__(name: str) -> Any:
    """Imported on first use, so that a command pays only for what it needs."""
    if name not in _MODULES:
        raise AttributeError(f"module 'kaname' has no attribute {name!r}")
    return getattr(importlib.import_module(f"kaname.{_MODULES[name]}"), name)

"""Typed settings: defaults, then a preset, then a YAML file, then the command line."""

import codecs
import difflib
import os
from collections.abc import Mapping
from importlib import resources
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Self

import pydantic

from kaname import storage
from kaname.errors import KanameError
from kaname.yaml_files import read_yaml


def _listed(value: Any) -> Any:
    if isinstance(value, str | int | float):
        value = str(value).split(",")
    return [str(item).strip() for item in value] if isinstance(value, list | tuple) else value


def _encoding(name: str) -> str:
    try:
        return codecs.lookup(name).name
    except LookupError:
        raise ValueError("Python knows no such encoding") from None


Listed = pydantic.BeforeValidator(_listed)  # a tuple that may be written `a,b`
Encoding = Annotated[str, pydantic.AfterValidator(_encoding)]
Url = Annotated[str, pydantic.BeforeValidator(storage.absolute)]


class Settings(pydantic.BaseModel):
    model_config = pydantic.ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)
    job: ClassVar[str]

    if not TYPE_CHECKING:  # which would lose the fields' own signature

        def __init__(self, /, **given: Any) -> None:
            given = {n: os.fspath(v) if isinstance(v, os.PathLike) else v for n, v in given.items()}
            try:
                super().__init__(**given)
            except pydantic.ValidationError as error:
                raise KanameError(" ".join(map(self._explain, error.errors()))) from None

    @classmethod
    def load(
        cls, preset: str | None = None, config: str | None = None, /, **overrides: Any
    ) -> Self:
        written = read_yaml(config) if config else {}
        written_preset = written.pop("preset", None)
        return cls(**cls._preset(str(preset or written_preset or "default")) | written | overrides)

    def chosen(self, names: str) -> dict[str, Any]:
        """Some settings, for a stage's fingerprint."""
        return self.model_dump(mode="json", include=set(names.split()))

    @classmethod
    def _preset(cls, name: str) -> dict[str, Any]:
        """Jobs such as `tag sweep` and `tag train` share presets, and each takes what it knows."""
        folder = resources.files("kaname_conf") / "presets" / cls.job.split()[0]
        presets = {file.name.removesuffix(".yaml"): file for file in folder.iterdir()}
        if name == "default":
            return {}
        if name not in presets:
            known = ", ".join(["default", *sorted(presets)])
            raise KanameError(f"There is no preset {name!r}. Choose from: {known}.")
        written = read_yaml(str(presets[name]))
        return {key: value for key, value in written.items() if key in cls.model_fields}

    @classmethod
    def _explain(cls, problem: Mapping[str, Any]) -> str:
        message = problem["msg"].removeprefix("Value error, ")
        if not problem["loc"]:
            return f"{message}."
        name = str(problem["loc"][0])
        if problem["type"] != "extra_forbidden":
            return f"Setting {name!r} cannot be {problem['input']!r:.200}: {message}."
        similar = difflib.get_close_matches(name, cls.model_fields, 1)
        return f"Unknown setting {name!r}." + "".join(f" Did you mean {s!r}?" for s in similar)

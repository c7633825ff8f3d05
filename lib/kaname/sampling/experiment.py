"""What is to be drawn: each model under each prompt, and the baseline that it is compared with."""

import difflib
import json
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import xxhash

from kaname.errors import KanameError
from kaname.models.checkpoint import Checkpoint
from kaname.text import each_line, read_lines

if TYPE_CHECKING:
    from kaname.sampling.settings import DrawSettings, ProposalSettings, SampleSettings

DRAWS = 1000
BUDGET_PER_ACCEPTED, LIKELY_PER_ACCEPTED = 100, 20


class Prompt(NamedTuple):
    name: str
    system: str | None
    user: str
    line: int | None = None  # in a file of prompts

    @property
    def key(self) -> int:
        return xxhash.xxh3_64_intdigest(json.dumps(self).encode()) >> 1

    @property
    def messages(self) -> list[dict[str, str]]:
        system = [{"role": "system", "content": self.system}] if self.system else []
        return [*system, {"role": "user", "content": self.user}]


class Served(NamedTuple):
    """A model behind an OpenAI-compatible endpoint."""

    name: str
    url: str
    concurrency: int
    requests_per_minute: float | None
    allow_truncation: bool = False
    base: None = None

    @property
    def identity(self) -> str:
        return xxhash.xxh3_128_hexdigest(f"{self.url} {self.name} {self.allow_truncation}".encode())

    def described(self) -> dict[str, str]:
        return {"model": self.name, "endpoint": self.url}


Source = Checkpoint | Served


class Request(NamedTuple):
    """Some draws. Each has a random stream of its own, from the seed, the prompt and its number."""

    prompt: Prompt
    numbers: range


class Cell(NamedTuple):
    model: Source
    prompt: Prompt
    draws: int
    target: int | None = None  # stop at this many acceptances
    baseline: "Cell | None" = None

    @property
    def name(self) -> tuple[str, int]:
        return self.model.name, self.prompt.key

    @property
    def likely_draws(self) -> int:
        return min(self.draws, self.target * LIKELY_PER_ACCEPTED) if self.target else self.draws

    @property
    def is_its_baseline(self) -> bool:
        """Whether the two are one distribution, whatever their names."""
        return self.baseline is not None and (self.model.identity, self.prompt.messages) == (
            self.baseline.model.identity,
            self.baseline.prompt.messages,
        )

    def described(self) -> list[object]:
        baseline = self.baseline and self.baseline.name
        return [self.model.identity, *self.name, self.draws, self.target, baseline]


def models_of(cells: Sequence[Cell]) -> list[Source]:
    return list(dict.fromkeys(cell.model for cell in cells))


def comparing(settings: "SampleSettings") -> list[Cell]:
    """An adapter's baseline is the model that it adapts."""
    prompts = _named(settings)
    plain = _baseline(settings, prompts)
    if settings.prompt_file:
        prompts = {}
    elif (name := settings.prompt) is not None:
        prompts = {name: _by_name(name, prompts) or Prompt(name, settings.system, name)}
    lines = _lines(settings.prompt_file, settings) if settings.prompt_file else []
    draws = settings.draws or (
        BUDGET_PER_ACCEPTED * settings.accepted if settings.accepted else 1 if lines else DRAWS
    )
    if settings.accepted and settings.accepted > draws:
        raise KanameError(f"--accepted {settings.accepted} cannot be met in --draws {draws}.")
    cells: dict[tuple[str, int], Cell] = {}
    for name in dict.fromkeys(settings.models):
        model = _source(name, settings)
        baseline = None
        if plain:
            baseline = Cell(model.base or model, plain, settings.baseline_draws or draws)
            cells[baseline.name] = baseline._replace(baseline=baseline)
        for prompt in (*prompts.values(), *lines):
            cell = Cell(model, prompt, draws, settings.accepted, None if prompt.line else baseline)
            cells.setdefault(cell.name, cell)
    return list(cells.values())


def teaching(settings: "ProposalSettings") -> tuple[Cell, Cell]:
    """The baseline, whose draws only measure, and the prompt whose draws are learnt from."""
    model = Checkpoint.find(settings.model)
    if model.base:
        raise KanameError(f"{model.name} is already a proposal. Train from {model.base.name}.")
    prompts = _named(settings)
    name = settings.prompt
    if name is None:
        [name] = prompts.keys() - {settings.baseline}
    taught = _by_name(name, prompts) or Prompt(name, settings.system, name)
    plain = _baseline(settings, prompts) or taught
    draws = settings.draws or 2 * DRAWS
    return (
        Cell(model, plain._replace(name="baseline"), settings.baseline_draws or draws),
        Cell(model, taught._replace(name="prompted"), draws),
    )


def _source(name: str, settings: "SampleSettings") -> Source:
    if not settings.endpoint:
        return Checkpoint.find(name)
    url = settings.endpoint
    url = url if "?" in url else url.rstrip("/").removesuffix("/chat/completions")
    limits = settings.concurrency, settings.requests_per_minute
    return Served(name, url, *limits, settings.allow_truncation)


def _named(settings: "DrawSettings") -> dict[str, Prompt]:
    return {
        name: Prompt(name, messages.system or settings.system, messages.user)
        for name, messages in settings.prompts.items()
    }


def _baseline(settings: "DrawSettings", prompts: dict[str, Prompt]) -> Prompt | None:
    if settings.baseline is None:
        return prompts.get("baseline")
    name = settings.baseline if "baseline" in prompts else "baseline"
    return _by_name(settings.baseline, prompts) or Prompt(name, None, settings.baseline)


def _by_name(given: str, prompts: dict[str, Prompt]) -> Prompt | None:
    """None for a text. A name with a typing slip would otherwise be sent to the model as one."""
    close = difflib.get_close_matches(given, prompts, 1, cutoff=0.7)
    if close and given not in prompts and " " not in given:
        raise KanameError(f"There is no prompt named {given!r}. Did you mean {close[0]!r}?")
    return prompts.get(given)


def _lines(url: str, settings: "SampleSettings") -> list[Prompt]:
    """Each line takes the place of `{}` in the prompt, or else follows it."""
    template = settings.prompt or "{}"
    template += "" if "{}" in template else "\n{}"
    lines = enumerate(map(str.strip, each_line(read_lines(url, settings.encoding))), 1)
    prompts = [
        Prompt(line, settings.system, template.replace("{}", line), n) for n, line in lines if line
    ]
    if not prompts:
        raise KanameError(f"{url} holds no prompt.")
    return prompts

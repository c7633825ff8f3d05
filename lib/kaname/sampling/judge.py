"""Decides when a draw is over, and gives its verdict."""

import functools
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

from kaname.sampling.checker import CACHE_SIZE, ConstraintChecker, check_text
from kaname.sampling.constraints import Check, Verdict, rejected
from kaname.sampling.constraints.spec import Spec
from kaname.sampling.sentence import first_sentence

if TYPE_CHECKING:
    from kaname.sampling.settings import DrawSettings

UNFINISHED = "unfinished at the token limit"
DEAD = "stopped early: nothing that starts so can pass"


class Rules(NamedTuple):
    constraint: Spec
    max_new_tokens: int = 64
    first_sentence: bool = True
    prune: bool = True

    @staticmethod
    def of(settings: "DrawSettings", constraint: Spec) -> "Rules":
        cut = settings.first_sentence and constraint.kind != "json"
        return Rules(constraint, settings.max_new_tokens, cut, settings.prune)


class Ending(NamedTuple):
    text: str
    verdict: Verdict | None = None  # None if the constraint decides


class Draw(NamedTuple):
    ending: Ending
    token_ids: tuple[int, ...] | None  # an endpoint may give neither of these
    logprob: float | None


class Judge:
    def __init__(self, rules: Rules, process_count: int = 0) -> None:
        self.rules, self.checker = rules, ConstraintChecker(rules.constraint, process_count)

    def find_endings(
        self, texts: Sequence[str], ended: Sequence[bool], capped: Sequence[bool]
    ) -> dict[int, Ending]:
        """Return the endings by index, of texts that may be at an end token or the token limit."""
        endings = {}
        for index in itertools.compress(itertools.count(), capped):
            endings[index] = Ending(texts[index].strip(), rejected(UNFINISHED))
        for index in itertools.compress(itertools.count(), ended):
            endings[index] = Ending(texts[index].strip())
        if self.rules.first_sentence:
            sentences = enumerate(map(first_sentence, texts))
            endings |= {index: Ending(text) for index, text in sentences if text is not None}
        if self.rules.prune:
            running = [index for index in range(len(texts)) if index not in endings]
            # A token may stop in the middle of a character.
            prefixes = [texts[index].rstrip("\ufffd").strip() for index in running]
            for index, is_viable in zip(
                running, self.checker.check_prefixes(prefixes), strict=True
            ):
                if not is_viable:
                    endings[index] = Ending(texts[index].strip(), rejected(DEAD))
        return endings

    def get_verdicts(self, draws: Sequence[Draw]) -> list[Verdict]:
        texts = [draw.ending.text for draw in draws if not draw.ending.verdict]
        checked = iter(self.checker.get_verdicts(texts))
        return [draw.ending.verdict or next(checked) for draw in draws]


def check_all(
    texts: Iterable[str], constraint: str | Check, ape: str | None = None
) -> Iterator[tuple[str, Verdict]]:
    """Each text, without its outer spaces, and its verdict."""
    from kaname.sampling.settings import CHECK_SECONDS

    opened = Spec.find(constraint, ape, CHECK_SECONDS).open()
    get_verdict = functools.lru_cache(CACHE_SIZE)(functools.partial(check_text, opened))
    return ((text, get_verdict(text)) for text in map(str.strip, texts))


@functools.lru_cache(1)
def judge_for(rules: Rules, process_count: int) -> Judge:
    """A worker keeps its checker, and what that has judged, from task to task."""
    return Judge(rules, process_count)

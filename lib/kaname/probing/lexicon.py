"""Counters by class, and which of them can stand for each other."""

import random
from collections import defaultdict
from collections.abc import Mapping, Sequence
from importlib import resources

from kaname.errors import KanameError
from kaname.yaml_files import read_yaml_mapping

CAVEAT = (
    "Wrong counters drawn by class can be valid in their sentence (3日, 3年), so accuracy on built "
    "items is not comparable with the paper's 89% and 94%, whose wrong counters people chose. "
    "The shipped lexicon is model-labelled."
)


class Lexicon:
    def __init__(self, classes: Mapping[str, Sequence[str]]) -> None:
        self.classes = dict(classes)
        self.class_of: dict[str, str] = {}
        self._alike: defaultdict[str, set[str]] = defaultdict(set)
        for name, entries in classes.items():
            for entry in entries:
                for counter in entry.split():
                    self.class_of.setdefault(counter, name)
                    self._alike[counter].update(entry.split())

    @property
    def identity(self) -> list[tuple[str, Sequence[str]]]:
        """For fingerprints. Order matters: a counter in several classes belongs to the first."""
        return list(self.classes.items())

    @staticmethod
    def load(url: str | None = None) -> "Lexicon":
        shipped = resources.files("kaname_conf") / "data" / "counters.yaml"
        written = read_yaml_mapping(url or str(shipped))
        if not any(written.values()) or not all(
            isinstance(entries, list) and all(isinstance(e, str) and e.strip() for e in entries)
            for entries in written.values()
        ):
            raise KanameError(f"{url} must give each class a list of entries such as `人 名`.")
        return Lexicon(written)

    def unlike(self, name: str, *counters: str) -> list[str]:
        """The counters of a class that can stand for none of these."""
        excluded = {*counters}.union(*(self._alike.get(counter, ()) for counter in counters))
        return [c for c, own in self.class_of.items() if own == name and c not in excluded]


def draw(counters: Sequence[str], frequency: Mapping[str, int], count: int, seed: str) -> list[str]:
    """Without replacement and by frequency, or a rare wrong answer would give itself away."""
    stream = random.Random(seed)
    delay = {c: stream.expovariate(frequency.get(c, 0) + 0.1) for c in counters}
    return sorted(counters, key=delay.__getitem__)[:count]

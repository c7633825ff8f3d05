"""Label notations: which part of a label is a span marker, and which is the entity type."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable
from typing import NamedTuple

from kaname.tagging.document import NONE

UNTYPED_KIND = "span"
_MARKER, _KIND = "(?P<marker>(?i:[BIMESLUW]))", "(?P<kind>.+)"
_STANDARD = re.compile(f"(?P<marker>[BIESLU])-{_KIND}")
_UNTYPED = re.compile(_MARKER)
_NOTATIONS = {
    _STANDARD: "prefixes",
    re.compile(f"{_MARKER}[-_:.]{_KIND}"): "prefixes",
    re.compile(f"{_KIND}[-_:.]{_MARKER}"): "suffixes",
    _UNTYPED: "markers without types",
}


class ParsedLabel(NamedTuple):
    marker: str  # upper case; empty for a plain label
    kind: str
    notation: str = ""


def parse_labels(labels: Iterable[str]) -> dict[str, ParsedLabel]:
    """Parse a label set as a whole, since `B` or `Type-B` alone can be a plain label."""
    remaining = set(labels) - {NONE}
    parsed: dict[str, ParsedLabel] = {}
    # The most common notation goes first, so `E-mail-B` beside `Name-B` has a suffix.
    for pattern in sorted(_NOTATIONS, key=lambda p: -sum(map(bool, map(p.fullmatch, remaining)))):
        candidates = {
            label: ParsedLabel(
                match["marker"].upper(),
                match.groupdict().get("kind", UNTYPED_KIND),
                _NOTATIONS[pattern],
            )
            for label in remaining
            if (match := pattern.fullmatch(label))
        }
        if pattern is _UNTYPED and (
            parsed or len(candidates) < len(remaining)
        ):  # tag sets have single letters too
            continue
        if pattern is _STANDARD or _is_span_notation(candidates.values(), len(remaining)):
            parsed |= candidates
            remaining -= candidates.keys()
    return parsed | {label: ParsedLabel("", label) for label in remaining}


def _is_span_notation(candidates: Collection[ParsedLabel], label_count: int) -> bool:
    """Whether all labels are marked B or I, or most are marked and some type has B and I or E."""
    markers_by_kind = defaultdict(set)
    for marker, kind, _ in candidates:
        markers_by_kind[kind].add(marker)
    marker_sets = markers_by_kind.values()
    if len(candidates) == label_count and all(markers <= set("BI") for markers in marker_sets):
        return True
    return 2 * len(candidates) >= label_count and any(
        "B" in markers and markers & set("IEL") for markers in marker_sets
    )


def has_span_marker(cell: str) -> bool:
    """Whether a cell starts as `B-PER` does."""
    return bool(_STANDARD.match(cell))

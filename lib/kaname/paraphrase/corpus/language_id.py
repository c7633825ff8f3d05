"""Checks that each side of a corpus is in its language, and finds rows whose sides are swapped.

Scripts decide where they can. The statistical identifier takes most of a second to load, so a
Japanese-English corpus that passes the quick tests never loads it.
"""

from collections import Counter
from functools import cache
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import regex

from kaname.arrays import Array, values
from kaname.paraphrase.corpus import languages

SAMPLE_SIZE = 100
MIN_SAMPLE_CHARACTERS = 20
# The identifier is unreliable on single words, and reads at most the start of a long cell.
MIN_SENTENCE_COUNT, MIN_SENTENCE_LENGTH, MAX_SENTENCE_LENGTH = 5, 15, 300
# Swap scores are scaled so that a row with a magnitude of 1 or more decides its own orientation.
DECISIVE_SCRIPT_SHARE, DECISIVE_LOG_ODDS = 0.4, 8.0
MIN_MEAN_SCORE = 0.25  # text in no language, such as a cipher, stays below this

_NUMBER_OR_URL = r"^\PL*$|^\s*(\w+://|www\.)\S*\s*$"
_IDENTIFIER = r"^\s*([!-~]*\d[!-~]*|[\w-]+(\.[\w-]+)*\.[a-z]{2,}(/\S*)?)\s*$"
_KANA = r"[\p{Hiragana}\p{Katakana}]"
_CHINESE_FUNCTION_WORD = "[的了是我你他她们們这這吗嗎很么麼]"
_ENGLISH_FUNCTION_WORD = r"(?i)(^|\s)(the|and|you|that|with|this|it|she|his)\s"


def sample_evenly(row_count: int) -> Array:
    return np.linspace(0, row_count - 1, min(row_count, SAMPLE_SIZE)).astype(np.int64)


def compute_match_rate(cells: pa.Array, pattern: str) -> float:
    return pc.match_substring_regex(cells, pattern).true_count / max(len(cells), 1)


def is_metadata(cells: pa.Array) -> bool:
    """Whether a column holds numbers, dates, URLs, domains or ids instead of text."""
    return compute_match_rate(cells, f"{_NUMBER_OR_URL}|{_IDENTIFIER}") >= 0.8


def find_mismatch(cells: pa.Array, language: str) -> str | None:
    """Describe what the sampled `cells` hold, if they clearly are not text in `language`."""
    is_unique = len(cells.unique()) == len(cells) >= 10
    if (len(cells) > 1 and compute_match_rate(cells, _NUMBER_OR_URL) > 0.9) or (
        is_unique and is_metadata(cells)
    ):
        return "numbers, ids or URLs"
    if _count_characters(cells, r"\pL").sum() < MIN_SAMPLE_CHARACTERS:
        return None
    if letters := languages.letter_pattern(language):
        # Any language may quote Latin words, so one letter of another script counts for more.
        min_share = 0 if languages.uses_other_than_latin(language) else 0.5
        if np.mean(_compute_letter_share(cells, letters) > min_share) < 0.2:
            return "text in another script"
    kana_rate = compute_match_rate(cells, _KANA)
    if language == "ja":
        return "Chinese text" if kana_rate < 0.05 and _is_chinese(cells) else None
    if kana_rate > 0.5 and language in ("zh", "yue"):
        return "Japanese text"
    if language == "en" and compute_match_rate(cells, _ENGLISH_FUNCTION_WORD) > 0.2:
        return None
    return _find_other_language(cells, language)


def _is_chinese(cells: pa.Array) -> bool:
    """A Japanese glossary may have no kana either, but its kanji are in the JIS character set."""
    outside_jis = [b"?" in c.replace("?", "").encode("cp932", "replace") for c in cells.to_pylist()]
    return bool(max(np.mean(outside_jis), compute_match_rate(cells, _CHINESE_FUNCTION_WORD)) > 0.3)


def _find_other_language(cells: pa.Array, language: str) -> str | None:
    sentences = cells.filter(_count_characters(cells, r"\pL") >= MIN_SENTENCE_LENGTH).to_pylist()
    if len(sentences) < MIN_SENTENCE_COUNT or language not in _load_identifier().labels:
        return None
    totals: Counter[str] = Counter()
    for sentence in sentences:
        totals.update(_predict_probabilities(sentence))
    [(best, total)] = totals.most_common(1)
    # Close relatives, such as Bosnian and Croatian, share the probability and so pass.
    is_clear = total > 0.3 * len(sentences) and total > 25 * totals[language]
    return f"text that is identified as {best}" if is_clear and best != "zxx" else None


@cache
def _load_identifier() -> Any:
    from py3langid.langid import MODEL_FILE, LanguageIdentifier  # type: ignore[import-untyped]

    return LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=True)


def _predict_probabilities(sentence: str) -> dict[str, float]:
    return dict(_load_identifier().rank(sentence[:MAX_SENTENCE_LENGTH]))


def _count_characters(cells: pa.Array, character_class: str) -> Array:
    # Arrow would compile the pattern on every call, which takes longer than matching a sample.
    pattern = regex.compile(f"{character_class}+")
    return np.array([sum(map(len, pattern.findall(cell))) for cell in cells.to_pylist()], np.int64)


def _compute_letter_share(cells: pa.Array, character_class: str) -> Array:
    return _count_characters(cells, character_class) / _count_characters(cells, r"\pL").clip(1)


class SwapDetector:
    """Finds swapped rows in consecutive blocks of one file, which may join files of both orders."""

    def __init__(self, pivot_lang: str, lang: str) -> None:
        self._languages = pivot_lang, lang
        self._previous_sign = -1.0  # of the last block's last row: 1 if it was swapped

    def find_swapped_rows(self, pivot: pa.Array, text: pa.Array) -> Array:
        rows = sample_evenly(len(text))
        scores = self._score_rows(pivot.take(rows), text.take(rows))
        is_clear = abs(scores.sum()) >= max(1, MIN_MEAN_SCORE * len(scores))
        sign = np.sign(scores.sum()) if is_clear else self._previous_sign
        if (scores * sign <= -1).any() or self._has_outliers(pivot, text, sign):
            signs = _resolve_signs(self._score_rows(pivot, text), sign)
        else:
            signs = np.full(len(text), sign)
        self._previous_sign = signs[-1]
        return signs > 0

    def _has_outliers(self, pivot: pa.Array, text: pa.Array, sign: float) -> bool:
        """Whether a row outside the sample contradicts `sign`. Only scripts are quick enough."""
        if not (marker := languages.get_distinctive_script(*self._languages)):
            return False
        other = (text, pivot)[marker[0] ^ bool(sign > 0)]
        # Mostly ASCII cells cannot be decisive, and their UTF-8 length shows that at little cost.
        rows = np.flatnonzero(
            values(pc.binary_length(other)) > 1.25 * values(pc.utf8_length(other))
        )
        rows = rows[values(pc.match_substring_regex(other.take(rows), marker[1]))]
        return bool((self._score_rows(pivot.take(rows), text.take(rows)) * sign <= -1).any())

    def _score_rows(self, pivot: pa.Array, text: pa.Array) -> Array:
        """Positive where the sides appear to be swapped."""
        if marker := languages.get_distinctive_script(*self._languages):
            side, letters = marker
            shares = [_compute_letter_share(cells, letters) for cells in (pivot, text)]
            return (shares[1 - side] - shares[side]) / DECISIVE_SCRIPT_SHARE
        return (self._compute_log_odds(pivot) - self._compute_log_odds(text)) / DECISIVE_LOG_ODDS

    def _compute_log_odds(self, cells: pa.Array) -> Array:
        """Of `lang` against `pivot_lang`. A language that the identifier lacks adds a constant."""
        predictions = map(_predict_probabilities, cells.to_pylist())
        probabilities = [[p.get(language, 0) for language in self._languages] for p in predictions]
        return np.diff(np.log(np.array(probabilities) + 1e-4))[:, 0]


def _resolve_signs(scores: Array, default: float) -> Array:
    """An ambiguous row follows the decisive rows around it, or its own score where they differ."""
    decisive = np.flatnonzero(np.abs(scores) >= 1)
    rows = np.arange(len(scores))
    before = decisive[(np.searchsorted(decisive, rows, "right") - 1).clip(0)]
    after = decisive[np.searchsorted(decisive, rows).clip(max=len(decisive) - 1)]
    signs = np.where(scores == 0, default, np.sign(scores))
    return np.where(signs[before] == signs[after], signs[before], signs)

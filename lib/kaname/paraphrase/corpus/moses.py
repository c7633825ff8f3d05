"""The rules of Moses's tokenizer.perl, as Arrow functions.

All but the rule for full stops look at one blank-separated word, so they run once per distinct
word. Unlike Perl's, a word here keeps all its combining marks and joiners.
"""

from functools import cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

# ZWNJ, ZWJ and the Mongolian vowel separator are part of a word's spelling.
_LETTER = r"\pL\pM\p{Nl}\x{200c}\x{200d}\x{180e}"
_FIRST, _LAST = "\x01", "\x02"  # mark the words at a sentence's ends, where some rules differ


def _apostrophes(language: str) -> list[tuple[str, str]]:
    letter, other = f"([{_LETTER}])", f"([^{_LETTER}])"
    opening = f"([^{_LETTER}\\pN])" if language == "en" else other
    alone = [
        (f"{a}'{b}", r"\1 ' \2") for a, b in ((other, other), (opening, letter), (letter, other))
    ]
    if language == "en":
        return [*alone, (f"{letter}'{letter}", r"\1 '\2"), (r"(\pN)'s", r"\1 's")]
    if language in ("fr", "it", "ga", "ca"):
        return [*alone, (f"{letter}'{letter}", r"\1' \2")]
    return alone if language in ("so", "tdt") else [("'", " ' ")]


def _rules(language: str) -> list[tuple[str, str]]:
    inner = {"fi": ":", "sv": ":", "ca": "·"}.get(language, "")
    return [
        (f" {_FIRST}|{_LAST} ", ""),
        (rf"([^{_LETTER}\p{{Nd}}\s.'`,{inner}-])", r" \1 "),
        *([(rf"{inner}($|\P{{Ll}})", rf" {inner} \1")] if inner else []),
        (r"(\.\.+)([^.])", r"\1 \2"),
        (r"(\.\.+)", r" \1"),
        (r"(\PN),", r"\1 , "),
        (r",(\PN)", r" , \1"),
        (r"(\pN),$", r"\1 ,"),
        *_apostrophes(language),
        (r"\.'$", " . '"),
    ]


@cache
def _abbreviations(language: str) -> tuple[list[str], list[str]]:
    """Words whose full stop is their own: always, and only before a number."""
    from sacremoses.corpus import NonbreakingPrefixes

    entries = [entry.split() for entry in NonbreakingPrefixes().words(language)]
    numeric = [entry[0] + "." for entry in entries if "#NUMERIC_ONLY#" in entry]
    return [entry[0] + "." for entry in entries if entry[0] + "." not in numeric], numeric


def tokenise(sentences: pa.Array, language: str) -> pa.Array:
    """Sentences must hold no control characters, and no blanks but single inner spaces."""
    words = pc.split_pattern(pc.binary_join_element_wise(_FIRST, sentences, _LAST, ""), " ")
    encoded = words.values.dictionary_encode()
    spaced = pc.binary_join_element_wise(" ", encoded.dictionary, " ", "")
    plain = pc.match_substring_regex(encoded.dictionary, r"^[A-Za-z0-9-]+$")
    rewritten = spaced.filter(pc.invert(plain))
    for pattern, replacement in _rules(language):
        rewritten = pc.replace_substring_regex(rewritten, pattern, replacement)
    spaced = pc.replace_with_mask(spaced, pc.invert(plain), rewritten)
    split = pc.ascii_split_whitespace(pc.ascii_trim_whitespace(spaced))
    pieces = split.values

    # From here on a token is an index into `pieces`.
    numbered = pa.ListArray.from_arrays(split.offsets, np.arange(len(pieces), dtype=np.int32))
    by_word = numbered.take(encoded.indices)
    token = by_word.values.to_numpy()
    start = by_word.offsets.to_numpy()[words.offsets.to_numpy()]
    apart = _full_stop_stands_apart(pieces, token, start, language)
    forms = pa.concat_arrays([pieces, pc.utf8_replace_slice(pieces, -1, -1, " ")])
    tokens = forms.take(np.where(apart, token + len(pieces), token))
    return pc.binary_join(pa.ListArray.from_arrays(start, tokens), " ")


def _full_stop_stands_apart(
    pieces: pa.Array, token: np.ndarray, start: np.ndarray, language: str
) -> np.ndarray:
    def matching(texts: pa.Array, pattern: str) -> np.ndarray:
        return np.asarray(pc.match_substring_regex(texts, pattern))

    stopped = np.asarray(pc.ends_with(pieces, ".")) & (np.asarray(pc.binary_length(pieces)) > 1)
    place = np.flatnonzero((stopped & ~np.asarray(pc.ends_with(pieces, "..")))[token])
    last = np.isin(place + 1, start)
    inner = place[~last]
    word, following = pieces.take(token[inner]), pieces.take(token[inner + 1])
    always, numeric = (
        np.asarray(pc.is_in(word, pa.array(listed, pa.string())))
        for listed in _abbreviations(language)
    )
    dotted = matching(word, r"\..*\.") & matching(word, f"[{_LETTER}]")
    kept = always | dotted | matching(following, r"^\p{Ll}") | numeric & matching(following, r"^\d")
    apart = np.zeros(len(token), bool)
    apart[place[last]] = apart[inner[~kept]] = True
    return apart

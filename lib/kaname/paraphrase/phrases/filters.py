"""Which phrases may stand in the database."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kaname.arrays import Array, values
from kaname.kernels import at, kernel
from kaname.paraphrase.corpus import languages
from kaname.paraphrase.corpus.grammar import (
    BROKEN,
    CLOSING_BITS,
    FUNCTION,
    OPENING_BITS,
    Closing,
    Opening,
)
from kaname.paraphrase.phrases.spans import LONGEST, Tokens

# ー and 々 are letters to Unicode. Joiners belong to the spelling of Persian and Indic words.
_SYMBOL = r"[\pP\pS\p{Cc}\p{Co}]|[^\PZ ]|[^\P{Cf}\x{200c}\x{200d}]"
_LATIN = r"^[\p{Latin}0-9０-９ ]+$"


def has_symbol(texts: pa.Array) -> Array:
    return values(pc.match_substring_regex(texts, _SYMBOL))


def is_foreign(texts: pa.Array, language: str) -> Array:
    """Latin letters and digits alone, in a language that is not written in them."""
    latin = values(pc.match_substring_regex(texts, _LATIN))
    return latin & languages.uses_other_than_latin(language)


def well_spelled(tokens: Tokens, spans: Array, language: str) -> Array:
    """The paper's filters. They judge the text alone, so all instances of a phrase agree."""
    word, vocabulary = tokens.words()
    return _well_spelled(
        spans, has_symbol(vocabulary)[word], is_foreign(vocabulary, language)[word]
    )


@kernel
def _well_spelled(spans: Array, symbol: Array, foreign: Array) -> Array:
    fine = np.empty(len(spans), np.bool_)
    for n, span in enumerate(spans):
        any_symbol, all_foreign = False, True
        for token in range(span // LONGEST, span // LONGEST + span % LONGEST + 1):
            any_symbol |= symbol[at(token)]
            all_foreign &= foreign[at(token)]
        fine[n] = not (any_symbol or all_foreign)
    return fine


@kernel
def categories(spans: Array, tags: Array) -> Array:
    """BROKEN for a span that starts with the tail of one phrase, or ends with another's head."""
    category = np.empty(len(spans), np.uint8)
    for n, span in enumerate(spans):
        first = span // LONGEST
        last = first + span % LONGEST
        opening, closing = tags[at(first)] & OPENING_BITS, tags[at(last)] & CLOSING_BITS
        crosses = False
        for token in range(first + 1, last + 1):
            crosses |= tags[at(token)] & OPENING_BITS == Opening.free
        broken = (crosses and opening != Opening.free) or (
            closing == Closing.prefix and last > first
        )
        category[n] = BROKEN if broken else FUNCTION if opening == Opening.function else tags[last]
    return category

"""The grammar of Japanese phrases, as far as IPADIC's features of their tokens tell it.

A token's tag is a byte: how it opens a phrase in the top three bits, how it closes one in the rest.
A phrase's category is its last token's tag, as Japanese is head-final, or else FUNCTION or BROKEN.
Two phrases can be paraphrases only if their categories share a family.
"""

from enum import IntEnum, auto

import numpy as np

OPENING_BITS, CLOSING_BITS = 0b1110_0000, 0b0001_1111
FUNCTION = 254  # the category of a phrase made of particles and auxiliaries alone
BROKEN = 255  # the category of something that is not a phrase


class Opening(IntEnum):
    free = 1 << 5
    suffix = 2 << 5  # 者, さん
    function = 3 << 5  # particles and auxiliaries: は, た, いる in ている


class Closing(IntEnum):
    noun = auto()
    predicate_noun = auto()  # what する or な makes a predicate: 変更, きれい
    prefix = auto()
    modifier = auto()
    case = auto()
    genitive = auto()
    topic = auto()
    connective = auto()
    other_particle = auto()
    # The rest are the inflections of verbs, adjectives and auxiliaries.
    plain = auto()
    continuative = auto()
    before_ta = auto()
    adverbial = auto()
    irrealis = auto()
    conditional = auto()
    imperative = auto()
    stem = auto()


_WORDS = dict.fromkeys(["副詞", "連体詞", "接続詞", "感動詞"], Closing.modifier) | {
    "接頭詞": Closing.prefix
}
_PARTICLES = {
    "格助詞": Closing.case,
    "副詞化": Closing.case,
    "連体化": Closing.genitive,
    "係助詞": Closing.topic,
    "接続助詞": Closing.connective,
}
_INFLECTIONS = {
    "基本形": Closing.plain,
    "体言接続": Closing.plain,
    "連用テ接続": Closing.adverbial,
    "連用タ接続": Closing.before_ta,
    "連用": Closing.continuative,
    "未然": Closing.irrealis,
    "仮定": Closing.conditional,
    "命令": Closing.imperative,
}


def tag(features: str) -> int:
    part, kind, _, _, _, form = (features.split(",") + ["*"] * 5)[:6]
    if part == "助詞":
        return Opening.function | _PARTICLES.get(kind, Closing.other_particle)
    if part in ("動詞", "形容詞", "助動詞"):
        closing = next((c for name, c in _INFLECTIONS.items() if name in form), Closing.stem)
        return (Opening.free if kind == "自立" else Opening.function) | closing
    if kind in ("サ変接続", "形容動詞語幹"):
        return Opening.free | Closing.predicate_noun
    return (Opening.suffix if kind == "接尾" else Opening.free) | _WORDS.get(part, Closing.noun)


def _families(category: int) -> set[int]:
    """Each family is named by a closing that is typical of it."""
    opening, closing = category & OPENING_BITS, category & CLOSING_BITS
    if category == FUNCTION:
        return {closing}
    if closing in (Closing.predicate_noun, Closing.prefix):
        return {Closing.noun, closing}
    if closing < Closing.plain:
        return {closing}
    # With no auxiliary, a verb or adjective names its action or quality as a predicate noun does.
    # Its continuative form is also used as a noun: 始まり.
    bare: dict[int, set[int]] = {
        Closing.plain: {Closing.predicate_noun},
        Closing.continuative: {Closing.predicate_noun, Closing.noun},
    }
    return {Closing.plain} | (bare.get(closing, set()) if opening == Opening.free else set())


def _inflection(category: int) -> int:
    closing = category & CLOSING_BITS
    return closing if closing >= Closing.plain else 0


# By category: its families as bits, and its inflection or 0.
FAMILIES = np.array([sum(1 << f for f in _families(c)) for c in range(256)], np.uint32)
INFLECTION = np.array([_inflection(c) for c in range(256)], np.uint8)

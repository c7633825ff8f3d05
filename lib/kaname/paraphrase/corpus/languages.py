"""What is known of each language: its names, its tags and its script."""

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from kaname.errors import KanameError

_NAMES = {
    "ar": "arabic",
    "bg": "bulgarian",
    "cs": "czech čeština",
    "da": "danish dansk",
    "de": "german deutsch",
    "el": "greek",
    "en": "english 英語 英文",
    "es": "spanish español",
    "fa": "persian farsi",
    "fi": "finnish suomi",
    "fr": "french français",
    "he": "hebrew",
    "hi": "hindi",
    "hu": "hungarian magyar",
    "id": "indonesian",
    "it": "italian italiano",
    "ja": "jp japanese 日本語 和文",
    "ko": "korean 한국어",
    "nl": "dutch nederlands",
    "pl": "polish polski",
    "pt": "portuguese português",
    "ro": "romanian",
    "ru": "russian русский",
    "sv": "swedish svenska",
    "th": "thai",
    "tl": "tgl fil tagalog",
    "tr": "turkish",
    "uk": "ukrainian",
    "vi": "vietnamese",
    "zh": "chinese 中文 中国語",
}
_CODES = {name: code for code, names in _NAMES.items() for name in names.split()}
_SCRIPTS = {
    "ja": ["Hiragana", "Katakana", "Han"],
    "zh yue": ["Han"],
    "ko": ["Hangul"],
    "ru uk be bg mk kk": ["Cyrillic"],
    "el": ["Greek"],
    "ar fa ur ps": ["Arabic"],
    "he yi": ["Hebrew"],
    "hi mr ne": ["Devanagari"],
    "bn as": ["Bengali"],
    "ta": ["Tamil"],
    "te": ["Telugu"],
    "th": ["Thai"],
    "lo": ["Lao"],
    "km": ["Khmer"],
    "my": ["Myanmar"],
    "bo": ["Tibetan"],
    "ka": ["Georgian"],
    "hy": ["Armenian"],
    "am": ["Ethiopic"],
    "af ca cs cy da de en eo es et eu fi fr ga hr hu id is it lt lv ms nb nl no pl pt ro sk sl "
    "sq sv sw tl tr vi": ["Latin"],
}
WITHOUT_TOKENISER = frozenset({"zh", "yue", "th", "lo", "km", "my", "bo"})
UNSPACED = WITHOUT_TOKENISER | {"ja"}


def _parse_tag(tag: str) -> Any:
    """A `langcodes.Language`, which is undetermined if `tag` is malformed."""
    import langcodes

    try:
        return langcodes.Language.get(tag)
    except ValueError:
        return langcodes.Language.make()


@lru_cache(1024)
def code(name: str) -> str:
    """`ja` for `JA`, `ja-JP`, `jpn` or `Japanese`."""
    main = re.split(r"[-_]", name.strip().lower())[0]
    if len(main) == 3 and main not in _CODES:
        return _parse_tag(main).prefer_macrolanguage().language or main
    return _CODES.get(main, main)


def get_subtags(tag: str) -> str:
    """`tw` for `zh_TW`."""
    return tag.strip().lower().replace("_", "-").partition("-")[2]


def get_script(tag: str) -> str | None:
    """The ISO 15924 script that `tag` states or implies: `Hant` for `zh-TW`."""
    return _parse_tag(tag).maximize().script


def matches_tag(tag: str, requested: str) -> bool:
    """Whether text labeled `tag` is in the `requested` language, and in no other variant of it."""
    if code(tag) != code(requested):
        return False
    if get_subtags(tag) in ("", get_subtags(requested)) or not get_subtags(requested):
        return True
    actual, expected = _parse_tag(tag).maximize(), _parse_tag(requested)
    same_territory = expected.territory in (None, actual.territory)
    return same_territory and actual.script == get_script(requested)


def find_tag(tags: Sequence[str], requested: str, file_name: str) -> int | None:
    """The index of the tag that matches `requested`, if any. Several variants are an error."""
    indices = [index for index, tag in enumerate(tags) if matches_tag(tag, requested)]
    exact = [index for index in indices if get_subtags(tags[index]) == get_subtags(requested)]
    explicit = [index for index in indices if get_subtags(tags[index])]
    indices = exact or explicit or indices
    if len(indices) > 1:
        raise make_variant_error(file_name, [tags[index] for index in indices])
    return indices[0] if indices else None


def make_variant_error(file_name: str, tags: Sequence[str]) -> KanameError:
    return KanameError(
        f"{file_name}: {' and '.join(tags)} are the same language. Choose one variant with --lang "
        "or --pivot-lang, as in --lang zh-TW, or name the columns or files to read."
    )


def _get_scripts(language: str) -> list[str]:
    return next((scripts for codes, scripts in _SCRIPTS.items() if language in codes.split()), [])


def _make_character_class(scripts: Sequence[str]) -> str:
    return "[" + "".join(rf"\p{{{script}}}" for script in scripts) + "]"


def is_known(language: str) -> bool:
    return bool(_get_scripts(language))


def letter_pattern(language: str) -> str | None:
    """An RE2 class for the letters of a language, if its script is known."""
    return _make_character_class(_get_scripts(language)) if is_known(language) else None


def uses_other_than_latin(language: str) -> bool:
    return letter_pattern(language) not in (None, letter_pattern("en"))


def get_distinctive_script(first: str, second: str) -> tuple[int, str] | None:
    """Which of two languages (0 or 1) has non-Latin letters of its own, and their RE2 class."""
    scripts = _get_scripts(first), _get_scripts(second)
    for side in (1, 0):
        distinctive = [name for name in scripts[side] if name not in (*scripts[1 - side], "Latin")]
        if distinctive and all(scripts):
            return side, _make_character_class(distinctive)
    return None

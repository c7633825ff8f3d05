"""Which of a corpus's files are line-parallel."""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence

from kaname.compression import plain_name
from kaname.errors import KanameError
from kaname.paraphrase.corpus import languages
from kaname.paraphrase.corpus.columns import NoColumnsError
from kaname.paraphrase.settings import ParaphraseSettings

_TAG_LAST = re.compile(r"(?P<stem>.*[._/-]|)(?P<tag>[^._/-]+)")
_VARIANT_LAST = re.compile(r"(?P<stem>.*[._/-]|)(?P<tag>[a-z]{2,3}[-_]([A-Za-z]{2}|[A-Za-z]{4}))")
_OPUS_SIDE_FILES = ("ids", "scores", "xml")


def _split_name(url: str, settings: ParaphraseSettings) -> tuple[str, str]:
    """The stem that line-parallel files share, and the language tag that ends this one's name."""
    path, archive = plain_name(url).removesuffix(".txt"), url.partition("::")[2]
    matches = [match for regex in (_TAG_LAST, _VARIANT_LAST) if (match := regex.fullmatch(path))]
    if re.search(r"[-_][A-Z]{2}$", path):  # `de-DE` is one tag, where `en-de` ends in the tag `de`
        matches.reverse()
    for match in matches:
        if languages.code(match["tag"]) in (settings.lang, settings.pivot_lang):
            return archive + match["stem"], match["tag"]
    return (archive + matches[0]["stem"], matches[0]["tag"]) if matches else (url, "")


def may_be_parallel(url: str, settings: ParaphraseSettings) -> bool:
    """Whether the grouping of this file depends on the names of the others."""
    tag = _split_name(url, settings)[1]
    is_requested = languages.code(tag) in (settings.lang, settings.pivot_lang)
    return is_requested or _is_side_file(tag) or settings.format == "parallel"


def _is_side_file(tag: str) -> bool:
    return tag in _OPUS_SIDE_FILES or languages.is_known(languages.code(tag))


def _pair_by_name(urls: Sequence[str], settings: ParaphraseSettings) -> list[tuple[str, ...]]:
    """Join files such as `a.en` and `a.ja`, pivot first, and omit their `a.de` or `a.ids`."""
    tags_by_stem: dict[str, dict[str, str]] = defaultdict(dict)
    for url in urls:
        stem, tag = _split_name(url, settings)
        tags_by_stem[stem][url] = tag
    groups: dict[str, tuple[str, ...]] = {url: (url,) for url in urls}
    for tags in tags_by_stem.values():
        members, names = list(tags), list(tags.values())
        if not {settings.lang, settings.pivot_lang} <= set(map(languages.code, names)):
            continue
        pivot, text = (languages.find_tag(names, t, members[0]) for t in settings.language_tags)
        if pivot is not None and text is not None:
            for url, tag in tags.items():
                if url == members[text] or (url != members[pivot] and _is_side_file(tag)):
                    del groups[url]
            groups[members[pivot]] = members[pivot], members[text]
    return list(groups.values())


def group_files(
    urls: Sequence[str], settings: ParaphraseSettings, peek: Callable[[tuple[str, ...]], object]
) -> list[tuple[str, ...]]:
    """Group `urls` into single files and pairs. `peek` reads the first records of a group."""
    groups = _pair_by_name(urls, settings)
    is_archive = all(plain_name(url).endswith(".tar") for url in urls)
    if settings.format == "parallel" and not is_archive and min(map(len, groups)) == 1:
        if len(urls) % 2:
            raise KanameError("--format parallel takes files in twos, the pivot's first.")
        groups = list(zip(urls[::2], urls[1::2], strict=True))
    errors = []
    for group in groups[:2]:
        try:
            peek(group)
        except NoColumnsError as error:
            errors.append(error)
    if len(errors) == len(urls) == 2 and settings.format == "auto":
        first, second = (languages.code(_split_name(url, settings)[1]) for url in urls)
        is_reversed = first == settings.lang or second == settings.pivot_lang
        return [tuple(urls[::-1] if is_reversed else urls)]
    if errors:
        raise errors[0]
    return groups

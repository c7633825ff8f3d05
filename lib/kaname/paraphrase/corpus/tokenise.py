"""Raw sentences to tokens joined by one space."""

import re
import unicodedata
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kaname import mecab
from kaname.paraphrase.corpus import grammar, moses
from kaname.storage import Part

_ODD_BLANK = (
    r"[\x00-\x1f\x7f\x{85}\x{a0}\x{1680}\x{2000}-\x{200b}\x{2028}\x{2029}\x{202f}\x{205f}"
    r"\x{3000}\x{feff}]"
)
# Soft hyphens, word joiners and bidirectional controls are invisible, and must not split a word.
_INVISIBLE = "[\xad\u061c\u200e\u200f\u202a-\u202e\u2060\u2066-\u2069]"
_NON_CANONICAL = re.compile(f"{_INVISIBLE}| +(?=[\u3099\u309a])")
# A superset of the text that `_canonicalize` changes: marks, Hangul jamo, and the blocks whose
# characters NFC replaces.
_MAY_CHANGE = (
    _INVISIBLE + r"|[\pM\x{374}\x{37e}\x{387}\x{958}-\x{fff}\x{1100}-\x{11ff}\x{1f71}-\x{1ffd}"
    r"\x{2126}-\x{212b}\x{2329}\x{232a}\x{2adc}\x{f900}-\x{fb4f}\x{10000}-\x{1d1c0}"
    r"\x{2f800}-\x{2fa1d}]"
)
ALTERNATIVES, LONGEST_WITH_ALTERNATIVES = 10, 100


class Tokeniser(NamedTuple):
    language: str
    pretokenized: bool = False
    lowercase: bool = True
    normalize: str | None = None
    dictionary: Part | None = None

    def __call__(self, sentences: pa.Array) -> tuple[pa.Array, pa.Array]:
        """The tokens, and a byte per token that gives its grammar (none if that is unknown)."""
        untagged = pa.repeat(pa.scalar(b""), len(sentences))
        if self.normalize:
            sentences = pc.utf8_normalize(sentences, self.normalize)
        if self.pretokenized:
            return single_spaced(sentences), untagged
        if isinstance(sentences, pa.ChunkedArray):  # `arrays.whole` would import numba
            sentences = sentences.combine_chunks()
        sentences = single_spaced(_canonicalize(sentences))
        if self.language == "ja":
            return self._japanese(sentences.to_pylist())
        tokens = moses.tokenise(sentences, self.language)
        return (pc.utf8_lower(tokens) if self.lowercase else tokens), untagged

    def alternatives(self, tokens: str) -> list[str]:
        """The next likeliest ways to cut some Japanese."""
        if self.language != "ja" or not 0 < len(tokens) <= LONGEST_WITH_ALTERNATIVES:
            return []
        cuts = mecab.tagger(mecab.PLAIN, self.dictionary).nbest(
            tokens.replace(" ", ""), ALTERNATIVES
        )
        return list(dict.fromkeys(cut.strip() for cut in cuts.split("\n")))

    def _japanese(self, sentences: list[str]) -> tuple[pa.Array, pa.Array]:
        parse = mecab.tagger(mecab.WITH_CONTEXT_ID, self.dictionary).parse
        parsed = pa.array([parse(sentence) for sentence in sentences], pa.string())
        split = pc.split_pattern(pc.if_else(pc.equal(parsed, ""), None, parsed), " ")
        start = split.offsets.to_numpy()
        encoded = split.values.dictionary_encode()
        fields = pc.split_pattern(encoded.dictionary, "\t")
        surface, context = pc.list_element(fields, 0), pc.list_element(fields, 1).cast(pa.int32())
        token_context = context.to_numpy()[encoded.indices.to_numpy()]

        # The features of one token with each context id say what that id means.
        describe = mecab.tagger(mecab.WITH_FEATURES, self.dictionary).parse
        example = np.full(token_context.max(initial=0) + 1, -1)
        example[token_context] = np.arange(len(token_context))
        tag = np.zeros(len(example), np.uint8)
        for context_id in np.flatnonzero(example >= 0):
            sentence = np.searchsorted(start, example[context_id], "right") - 1
            features = describe(sentences[sentence]).split("\n")
            tag[context_id] = grammar.tag(features[example[context_id] - start[sentence]])

        tokens = pa.ListArray.from_arrays(start, surface.take(encoded.indices))
        buffers = [None, pa.py_buffer(start), pa.py_buffer(tag[token_context])]
        return pc.binary_join(tokens, " "), pa.Array.from_buffers(pa.binary(), len(parsed), buffers)


def _canonicalize(sentences: pa.Array) -> pa.Array:
    """Compose to NFC, remove invisible characters, and replace other whitespace with spaces."""
    # One scan finds the few rows that need any of it.
    mask = pc.match_substring_regex(sentences, f"{_ODD_BLANK}|{_MAY_CHANGE}")
    spaced = pc.replace_substring_regex(sentences.filter(mask), _ODD_BLANK, " ").to_pylist()
    composed = [unicodedata.normalize("NFC", _NON_CANONICAL.sub("", text)) for text in spaced]
    return pc.replace_with_mask(sentences, mask, pa.array(composed, sentences.type))


def single_spaced(sentences: pa.Array) -> pa.Array:
    """Only ASCII blanks separate tokens, as in other aligners."""
    trimmed = pc.ascii_trim_whitespace(sentences)
    return pc.replace_substring_regex(trimmed, r" [ \t\n\v\f\r]+|[\t\n\v\f\r][ \t\n\v\f\r]*", " ")


def token_counts(sentences: pa.Array) -> np.ndarray:
    spaces = np.asarray(pc.count_substring(sentences, " "))
    return np.where(np.asarray(pc.binary_length(sentences)) > 0, spaces + 1, 0)

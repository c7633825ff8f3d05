"""MeCab with IPADIC."""

import shlex
import tempfile
import threading
from typing import Any

import fugashi
import ipadic

from kaname.errors import KanameError
from kaname.storage import Part

# A token's left context id stands for its part of speech and form, and costs nothing to print.
WITH_CONTEXT_ID = r'-O "" -F "%m\\t%phl\\s" -U "%m\\t%phl\\s" -E "\\s"'
WITH_FEATURES = r'-O "" -F "%H\\n" -U "%H\\n" -E "\\s"'
PLAIN = "-O wakati"

_per_thread = threading.local()


def tagger(output: str, dictionary: Part | None) -> Any:
    """Taggers can be neither pickled nor shared between threads."""
    made = vars(_per_thread)
    key = f"{output} {dictionary and dictionary.checksum}"
    if key not in made:
        made[key] = _make(f"{ipadic.MECAB_ARGS} {output}", dictionary)
    return made[key]


def _make(arguments: str, dictionary: Part | None) -> Any:
    if dictionary is None:
        return fugashi.GenericTagger(arguments)
    # MeCab maps the file into memory, so the copy can go at once.
    with tempfile.NamedTemporaryFile(suffix=".dic") as copy:
        copy.write(dictionary.read())
        copy.flush()
        try:
            return fugashi.GenericTagger(f"{arguments} -u {shlex.quote(copy.name)}")
        except RuntimeError:
            raise KanameError(
                "MeCab cannot use the user dictionary. It must be compiled by mecab-dict-index "
                "for IPADIC, in UTF-8."
            ) from None

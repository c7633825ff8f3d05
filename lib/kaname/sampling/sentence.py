"""Where a first sentence ends, judged only from text that has already been drawn."""

import re

_STRUCTURED = ("{", "[", "```")
_END = re.compile(r"""(?<![.!?])[.!?]++["'”’)\]*]*+(?=\s)|(?P<japanese>[。！？]+)|(?=[\n\r])""")
_MAY_END = re.compile(r"[.!?。！？\n\r]")  # ten times faster than _END
_TITLES = "Mr|Mrs|Ms|Dr|Prof|St|Mt|Jr|Sr|Gen|Capt|Rev|Fig|vs|cf|approx"
# A list's number, a title, an initial, or letters with dots as in `e.g.`
_NOT_A_STOP = re.compile(rf"(^\d{{1,2}}|\b({_TITLES})|(?<!\S)[A-HJ-Z]|\b([A-Za-z]\.)+[A-Za-z])\Z")


def first_sentence(text: str) -> str | None:
    """None until the text shows its end."""
    if not _MAY_END.search(text):
        return None
    text = text.lstrip()
    if text.startswith(_STRUCTURED):
        return None
    for end in _END.finditer(text):
        before = text[: end.start()]
        quoted = sum(map(before.count, "「『（")) > sum(map(before.count, "」』）"))
        if not (end["japanese"] and quoted) and not (end[0] == "." and _NOT_A_STOP.search(before)):
            return text[: end.end()].rstrip()
    return None

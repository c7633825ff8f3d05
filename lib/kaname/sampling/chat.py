"""Messages as tokens, by a model's chat template. What the user wrote stays text."""

import datetime
import re
import uuid
from collections.abc import Sequence
from typing import Any

import jinja2

from kaname.errors import KanameError
from kaname.models.compute import CHAT_DATE
from kaname.models.pieces import tokenize_texts

# Shadows transformers' `strftime_now`, which reads the clock. A template's variables must be
# plain data, so this is a macro that substitutes each directive's preformatted value.
_STRFTIME_MACRO = """{% macro strftime_now(format) %}
{% set result = namespace(text=format) %}
{% for directive, value in date_fields.items() %}
{% set result.text = result.text.replace(directive, value) %}
{% endfor %}
{{ result.text }}{% endmacro %}
"""


class Chat:
    def __init__(self, tokenizer: Any, date: datetime.date = CHAT_DATE) -> None:
        self._tokenizer, self._date = tokenizer, date
        special = (t.content for t in tokenizer.added_tokens_decoder.values() if t.special)
        self._special = re.compile("|".join(map(re.escape, special)) or "(?!)")

    def encode(self, conversations: Sequence[Sequence[dict[str, str]]]) -> list[list[int]]:
        # A line that holds `<|im_end|>` must not end its turn, so such text is set off by a mark.
        mark = uuid.uuid4().hex
        marked = [
            [
                m | {"content": self._special.sub(rf"{mark}\g<0>{mark}", m["content"])}
                for m in messages
            ]
            for messages in conversations
        ]
        template = self._tokenizer.get_chat_template()
        directives = re.findall(r"%[-_^]?[A-Za-z]", template)
        try:
            texts = self._tokenizer.apply_chat_template(
                marked,
                add_generation_prompt=True,
                tokenize=False,
                enable_thinking=False,
                chat_template=_STRFTIME_MACRO + template,
                date_fields={directive: self._date.strftime(directive) for directive in directives},
            )
        except jinja2.TemplateError as error:
            raise KanameError(f"The model's chat template refuses the prompt: {error}") from None
        parts = [text.split(mark) for text in texts]
        # Parts alternate between the template's text and a special token that the user wrote.
        encoded = [
            iter(tokenize_texts(self._tokenizer, texts, split_special_tokens=parity == 1))
            for parity in (0, 1)
            for texts in [[part for each in parts for part in each[parity::2]]]
        ]
        return [
            [token for n in range(len(each)) for token in next(encoded[n % 2])] for each in parts
        ]

"""JSON Schema, with asserted formats, ECMA-262 patterns and exact decimal arithmetic."""

import json
from decimal import Decimal
from typing import Any, NoReturn

import jsonschema_rs

from kaname.errors import KanameError
from kaname.sampling.constraints import ACCEPTED, Constraint, Verdict, rejected

# Under a recursive `anyOf`, the cost of an error message is exponential in the nesting depth.
MAX_EXPLAINED_DEPTH = 6


def _reject_constant(constant: str) -> NoReturn:
    raise ValueError(constant)


def _build_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Parsers disagree on which duplicate wins, so no verdict would hold for all of them."""
    if len(members := dict(pairs)) < len(pairs):
        raise ValueError("an object has a duplicate key")
    return members


_DECODER = json.JSONDecoder(
    parse_float=Decimal, parse_constant=_reject_constant, object_pairs_hook=_build_object
)


def _exceeds_depth(value: Any, max_depth: int) -> bool:
    children = value.values() if isinstance(value, dict) else value if type(value) is list else ()
    return any(not max_depth or _exceeds_depth(child, max_depth - 1) for child in children)


class Schema(Constraint):
    def __init__(self, source: str) -> None:
        try:
            schema = json.loads(source, parse_float=Decimal)
            if not isinstance(schema, dict | bool):
                raise ValueError("expected an object or a boolean")
            self._validator = jsonschema_rs.validator_for(
                schema, validate_formats=True, offline=True
            )
        except (ValueError, RecursionError, jsonschema_rs.ReferencingError) as error:
            raise KanameError(
                f"Not a valid, self-contained JSON Schema: {str(error).splitlines()[0]}"
            ) from None

    def check(self, text: str) -> Verdict:
        try:
            value = _DECODER.decode(text)
        except ValueError as error:
            return rejected(f"not JSON: {getattr(error, 'msg', error)}")
        if self._validator.is_valid(value):
            return ACCEPTED
        if _exceeds_depth(value, MAX_EXPLAINED_DEPTH):
            return rejected("does not match the schema")
        violation = next(self._validator.iter_errors(value))
        if isinstance(violation.kind, jsonschema_rs.ValidationErrorKind.BacktrackLimitExceeded):
            raise TimeoutError
        path = (f"[{key}]" if type(key) is int else f".{key}" for key in violation.instance_path)
        return rejected(f"${''.join(path)}: {violation.message[:200]}")

    def viable(self, prefix: str) -> bool:
        return prefix[0] in '{["-0123456789' or any(
            word.startswith(prefix) for word in ("true", "false", "null")
        )

"""JSON Schemas, against examples and against the official test suite."""

import json
from decimal import Decimal

import pytest

from kaname import KanameError
from kaname.sampling.constraints.spec import Spec
from tests import support


def open_schema(source):
    return Spec("json", 5, source.encode()).open()


@pytest.mark.parametrize(
    ("schema", "valid_value", "invalid_value"),
    [
        ({"format": "date-time"}, "2031-05-06T07:08:09Z", "2031-02-30T07:08:09Z"),
        ({"format": "time"}, "07:08:09+09:00", "seven"),
        ({"format": "uri"}, "https://example.com/a", "no scheme"),
        ({"format": "hostname"}, "example.com", "-a b"),
        ({"format": "duration"}, "P3DT4H", "3 days"),
        ({"pattern": r"^\d{2}$"}, "42", "４２"),
        ({"pattern": "^[a-z]+$"}, "cat", "cat\n"),
        ({"pattern": r"^\p{Script=Katakana}+$"}, "ネコ", "ねこ"),
        ({"patternProperties": {r"^\w$": True}, "additionalProperties": False}, {"a": 1}, {"é": 1}),
        ({"multipleOf": 0.01}, 4.35, 4.355),
        ({"$schema": "http://json-schema.org/draft-07/schema#", "items": [{"const": 1}]}, [1], [2]),
    ],
)
def test_schema_verdicts(schema, valid_value, invalid_value):
    constraint = open_schema(json.dumps(schema))
    assert constraint.check(json.dumps(valid_value)).state == "accepted"
    assert constraint.check(json.dumps(invalid_value)).state == "rejected"


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ('{"n": ["1"]}', "$.n[0]: "),
        ('{"n": [1.00000000000000000001]}', "maximum"),
        ('{"n": [NaN]}', "not JSON"),
        ('{"n": [2], "n": [1]}', "duplicate key"),
        ("Sure!", "not JSON"),
    ],
)
def test_rejection_names_its_cause(text, reason):
    schema = {"properties": {"n": {"items": {"type": "number", "maximum": 1}}}}
    assert reason in open_schema("\ufeff" + json.dumps(schema)).check(text).reason


@pytest.mark.parametrize(
    "source", ["{", "[]", '"{}"', '{"type": 3}', '{"pattern": "("}', '{"$ref": "other.json"}']
)
def test_invalid_schema_is_explained(source):
    with pytest.raises(KanameError, match="JSON Schema"):
        open_schema(source)


def test_reference_outside_schema_is_not_read(tmp_path):
    (tmp_path / "other.json").write_text("true")
    with pytest.raises(KanameError, match="self-contained"):
        open_schema(json.dumps({"$ref": (tmp_path / "other.json").as_uri()}))


def test_recursive_schema_rejects_deep_value_in_polynomial_time():
    branch = {"type": "array", "items": {"$ref": "#"}}
    constraint = open_schema(json.dumps({"anyOf": [branch, branch | {"minItems": 1}]}))
    assert constraint.check("[" * 60 + "1" + "]" * 60).state == "rejected"


@pytest.mark.parametrize("is_negated", [False, True])
def test_backtracking_limit_gives_no_verdict(is_negated):
    schema = {"pattern": r"^(?:(?=a)(a+)+\1c|a*b)$"}
    constraint = open_schema(json.dumps({"not": schema} if is_negated else schema))
    with pytest.raises(TimeoutError):
        constraint.check(json.dumps("a" * 40 + "b"))


def dump_exactly(value):
    """JSON whose numbers keep every digit."""
    if isinstance(value, dict):
        return "{" + ",".join(f"{json.dumps(k)}:{dump_exactly(v)}" for k, v in value.items()) + "}"
    if isinstance(value, list):
        return f"[{','.join(map(dump_exactly, value))}]"
    return str(value) if isinstance(value, Decimal) else json.dumps(value)


@support.needs_shared
def test_official_suite():
    failures, case_count, refused_count = [], 0, 0
    for path in (support.SHARED / "cnl" / "json-schema-suite").rglob("*.json"):
        for group in json.loads(path.read_text(), parse_float=Decimal):
            try:
                constraint = open_schema(dump_exactly(group["schema"]))
            except KanameError:
                refused_count += 1
                continue
            for case in group["tests"]:
                case_count += 1
                state = constraint.check(dump_exactly(case["data"])).state
                if state != ("accepted" if case["valid"] else "rejected"):
                    failures.append((path.name, case["description"]))
    assert failures == []
    assert case_count > 1100
    assert refused_count == 3  # the schemas that refer to a remote document

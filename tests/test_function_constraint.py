"""Python constraints: what their identity covers, and what is sent to the workers."""

import os
import pickle
import subprocess
import sys
import threading

import pytest

from kaname import KanameError
from kaname.sampling.constraints.spec import Spec
from kaname_jobs.api import check_texts

SCRIPT = """
import dataclasses, enum, functools, re, typing
import limits, pydantic
from kaname.sampling.constraints.spec import Spec

WORDS = {"red", "green", "blue", "cyan", "pink", ("a", frozenset("xyz"))}

class Mode(enum.Enum):
    STRICT = 1
    LOOSE = 2

class Answer(pydantic.BaseModel):
    text: str = pydantic.Field(max_length=80)

@dataclasses.dataclass
class Rule(typing.Generic[typing.TypeVar("T")]):
    modes: frozenset
    def apply(self, text):
        return Mode.STRICT in self.modes and text not in {"one", "two", "three"}

@functools.cache
def count_words(text):
    return len(re.findall("[a-z]+", Answer(text=text).text))

def check(text, rule=Rule(frozenset(Mode))):
    return text in WORDS and rule.apply(text) and count_words(text) < limits.MAX or check(text[1:])

print(Spec.find(check, None, 5).identity)
"""


def test_callable_identity_is_equal_across_processes_and_covers_its_dependencies(tmp_path):
    def compute_identity(script=SCRIPT, limits="MAX = 3", hash_seed=0):
        directory = tmp_path / str(len(list(tmp_path.iterdir())))
        directory.mkdir()
        (directory / "script.py").write_text(script)
        (directory / "limits.py").write_text(limits)
        environment = os.environ | {"PYTHONHASHSEED": str(hash_seed)}
        return subprocess.check_output([sys.executable, directory / "script.py"], env=environment)

    original = compute_identity()
    assert compute_identity("\n\n" + SCRIPT, hash_seed=1) == original
    assert compute_identity(limits="MAX = 4") != original
    for old, new in [
        ("pink", "gray"),
        ("two", "six"),
        ("a-z", "a-y"),
        ("80", "90"),
        ("LOOSE = 2", "LOOSE = 3"),
    ]:
        assert compute_identity(SCRIPT.replace(old, new)) != original


@pytest.mark.parametrize(
    "source",
    [
        "from rules.length import LIMIT\ndef check(text): return len(text) < LIMIT",
        "def check(text):\n    import rules.length\n    return len(text) < rules.length.LIMIT",
    ],
)
@pytest.mark.parametrize("is_on_path", [False, True])
def test_changed_transitive_import_changes_identity_and_verdicts(
    tmp_path, monkeypatch, source, is_on_path
):
    (tmp_path / "rules").mkdir()
    (tmp_path / "main.py").write_text(source)
    (tmp_path / "rules/length.py").write_text("from .values import LIMIT")
    if is_on_path:
        monkeypatch.syspath_prepend(tmp_path)
    specs = []
    for limit in (2, 2, 9):
        (tmp_path / "rules/values.py").write_text(f"LIMIT = {limit}")
        specs.append(Spec.find(f"{tmp_path}/main.py:check", None, 5))
    assert specs[0].identity == specs[1].identity != specs[2].identity
    for path in tmp_path.rglob("*.py"):
        path.unlink()
    constraints = [pickle.loads(pickle.dumps(spec)).open() for spec in specs]
    assert [c.check("abc").state for c in constraints] == ["rejected", "rejected", "accepted"]
    assert "rules" not in sys.modules


def test_changed_data_file_changes_identity(tmp_path):
    (tmp_path / "main.py").write_text(
        "from pathlib import Path\n"
        "WORDS = set(Path(__file__).with_name('words.txt').read_text().split())\n"
        "def check(text): return text in WORDS"
    )
    identities = []
    for words in ("cat dog", "cat dog", "cat cow"):
        (tmp_path / "words.txt").write_text(words)
        identities.append(Spec.find(f"{tmp_path}/main.py:check", None, 5).identity)
    assert identities[0] == identities[1] != identities[2]


def test_upgraded_library_changes_identity(tmp_path):
    metadata_directory = tmp_path / "site-packages/wordlib-1.dist-info"
    metadata_directory.mkdir(parents=True)
    (metadata_directory / "METADATA").write_text("Name: wordlib\nVersion: 1\n")
    (tmp_path / "main.py").write_text("from wordlib import check")
    script = (
        "import sys; sys.path.append('site-packages');"
        "from kaname.sampling.constraints.spec import Spec;"
        "print(Spec.find('main.py:check', None, 5).identity)"
    )
    identities = set()
    for method in ("isupper", "isdigit"):
        (tmp_path / "site-packages/wordlib.py").write_text(f"check = str.{method}")
        (metadata_directory / "RECORD").write_text(f"wordlib.py,sha256={method},19\n")
        identities.add(subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path))
    assert len(identities) == 2


def test_checks_share_one_thread():
    def check(text):
        return False, str(threading.get_native_id())

    assert len({verdict.reason for verdict in check_texts(["a", "b", "c"], check)}) == 1


def test_unpicklable_callable_is_explained():
    lock = threading.Lock()
    with pytest.raises(KanameError, match="cannot be sent"):
        check_texts(["a"], lambda text: lock.locked())

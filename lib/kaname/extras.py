"""What is installed apart from kaname, and how to get it."""

import importlib.util
import shutil

from kaname.errors import KanameError

JUMANPP = (
    "Build `jumanpp` from https://github.com/ku-nlp/jumanpp, put it on PATH, and run: "
    "pip install rhoknp"
)


def require_extra(*modules: str) -> None:
    if missing := [name for name in modules if not importlib.util.find_spec(name)]:
        raise KanameError(
            f"This job needs {', '.join(missing)}. In kaname's folder, run: pip install '.[models]'"
        )


def has_jumanpp() -> bool:
    return bool(shutil.which("jumanpp") and importlib.util.find_spec("rhoknp"))

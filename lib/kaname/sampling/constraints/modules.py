"""The modules that a Python constraint imports: finding their sources, and executing those."""

import builtins
import dis
import functools
import importlib.metadata
import importlib.util
import sys
import sysconfig
import types
import uuid
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from typing import Any

from kaname.sampling.constraints import SourceFile

_UNTRACKED_PACKAGES = {"kaname", "kaname_jobs", "__main__"}
_get_distributions = functools.cache(importlib.metadata.packages_distributions)


def is_user_file(path: str | None) -> bool:
    """False for the standard library and for installed packages."""
    if path is None or Path(path).is_relative_to(sysconfig.get_path("stdlib")):
        return False
    return not {"site-packages", "dist-packages"} & set(Path(path).parts)


def list_imports(code: types.CodeType, package: str | None = None) -> Iterator[str]:
    """The names that may be modules in the imports of `code` and its nested functions."""
    instructions = [i for i in dis.get_instructions(code) if i.opname != "EXTENDED_ARG"]
    for index, instruction in enumerate(instructions):
        if instruction.opname == "IMPORT_NAME":
            level, members = (operand.argval for operand in instructions[index - 2 : index])
            with suppress(ImportError):  # a relative import outside a package
                name = importlib.util.resolve_name("." * level + instruction.argval, package)
                yield from (name, *(f"{name}.{member}" for member in members or ()))
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from list_imports(constant, package)
        elif isinstance(constant, str) and {"import_module", "__import__"} & set(code.co_names):
            yield from [constant] * all(map(str.isidentifier, constant.split(".")))


def _find_user_module(name: str, directory: str | None) -> Iterator[tuple[str, str]]:
    """The name and path of each package that leads to `name`, then its own. Imports nothing."""
    search_path, parts = None, name.split(".")
    for depth, part in enumerate(parts, 1):
        if search_path is None:
            specs = (finder.find_spec(part, None) for finder in sys.meta_path)
            spec = next(filter(None, specs), None)
            spec = spec or PathFinder.find_spec(part, [directory] if directory else [])
        else:
            spec = PathFinder.find_spec(part, search_path)
        if spec is None:
            return
        search_path = list(spec.submodule_search_locations or ())
        if spec.origin is None and search_path:  # a namespace package
            path = f"{search_path[0]}/__init__.py"
        elif spec.origin and spec.has_location and Path(spec.origin).is_file():
            path = spec.origin
        else:  # built in, or in a zip archive
            return
        # `pip install --target` puts a library outside site-packages, beside its metadata.
        root = Path(path).parents[1 if search_path else 0]
        if not is_user_file(path) or any(root.glob(f"{part}-*.dist-info", case_sensitive=False)):
            return
        yield ".".join(parts[:depth]), path


def collect_modules(
    names: Iterable[str], directory: str | None = None
) -> tuple[tuple[SourceFile, ...], set[str]]:
    """The user's modules among `names` and their transitive imports, and the libraries' names.

    `directory` is searched after `sys.path`.
    """
    pending_names, visited_names = set(names), set[str]()
    sources: dict[str, SourceFile] = {}
    while pending_names := pending_names - visited_names:
        visited_names.add(imported_name := pending_names.pop())
        if imported_name.partition(".")[0] in _UNTRACKED_PACKAGES:
            continue
        for name, path in _find_user_module(imported_name, directory):
            if name not in sources:
                content = Path(path).read_bytes() if Path(path).is_file() else b""
                sources[name] = SourceFile(name, content, path)
                package = name if Path(path).stem == "__init__" else name.rpartition(".")[0]
                with suppress(SyntaxError):  # an extension, or an error for the import to report
                    pending_names.update(list_imports(compile(content, path, "exec"), package))
    library_names = {name.partition(".")[0] for name in visited_names} - sources.keys()
    return tuple(sorted(sources.values())), library_names


def list_library_files(names: set[str]) -> list[str]:
    """The installed files of these top-level modules, with the checksums that pip recorded."""
    return [
        line
        for name in sorted(names - sys.stdlib_module_names - _UNTRACKED_PACKAGES)
        for distribution in map(importlib.metadata.distribution, _get_distributions().get(name, ()))
        for line in (distribution.version, *(distribution.read_text("RECORD") or "").splitlines())
        if line == distribution.version or (line.startswith(name) and ".py,sha" in line)
    ]


class _PrivatePackage:
    """Holds the user's modules under a unique prefix, so that `sys.modules` and bytecode caches
    never supply an older version, and the caller's own imports are unaffected."""

    def __init__(self, sources: Iterable[SourceFile]) -> None:
        self.name = f"kaname_constraint_{uuid.uuid4().hex}"
        self.sources = {f"{self.name}.{s.name}": s for s in sources if s.path.endswith(".py")}
        self.builtins = vars(builtins) | {"__import__": self.import_module}

    def import_module(
        self, name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
    ) -> types.ModuleType:
        top_level_name = f"{self.name}.{name.partition('.')[0]}"
        if level or top_level_name not in self.sources:
            return builtins.__import__(name, globals, locals, fromlist, level)
        module = builtins.__import__(f"{self.name}.{name}", fromlist=fromlist)
        return module if fromlist else sys.modules[top_level_name]

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: types.ModuleType | None = None
    ) -> ModuleSpec | None:
        if source := self.sources.get(name):
            loader = _PrivateLoader(name, source, self)
            return importlib.util.spec_from_file_location(name, source.path, loader=loader)
        return None

    def execute_source(self, source: SourceFile, module: types.ModuleType) -> None:
        vars(module)["__builtins__"] = self.builtins
        exec(compile(source.content, source.path, "exec"), vars(module))


class _PrivateLoader(SourceFileLoader):
    def __init__(self, name: str, source: SourceFile, package: _PrivatePackage) -> None:
        super().__init__(name, source.path)
        self._source, self._package = source, package

    def exec_module(self, module: types.ModuleType) -> None:
        self._package.execute_source(self._source, module)


def load_module(main: SourceFile, imports: Iterable[SourceFile]) -> types.ModuleType:
    """Execute `main`, whose import statements get the collected `imports` instead of the files."""
    package = _PrivatePackage(imports)
    module = sys.modules[package.name] = types.ModuleType(package.name)
    module.__file__, module.__path__ = main.path, []
    if package.sources:
        sys.meta_path.insert(0, package)
    package.execute_source(main, module)
    return module

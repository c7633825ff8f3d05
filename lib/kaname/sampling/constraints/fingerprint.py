"""A digest of a callable that is equal in every process, unlike its cloudpickle bytes."""

import io
import sys
import types
from typing import Any, NamedTuple, TypeVar

import cloudpickle
import xxhash

from kaname.sampling.constraints import modules

_CODE_FIELDS = "code consts names varnames freevars exceptiontable argcount kwonlyargcount flags"
_VOLATILE_KEYS = {"_cloudpickle_submodules", "__firstlineno__", "__slotnames__", "_abc_impl"}
# pydantic derives these from a model's fields, and puts memory addresses in them.
_VOLATILE_KEYS |= {f"__pydantic_{name}__" for name in ("core_schema", "validator", "serializer")}
_CONSTANT_TYPES = (str, bool, int, float, set, frozenset)


class _ModuleNames(NamedTuple):
    referenced: set[str]  # loaded, since an object refers to them
    imported: set[str]  # by an import statement in a function, so perhaps not loaded yet


class _CanonicalPickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Writes a pickle that is only ever hashed: sets are sorted, and code has no location."""

    def __init__(self, stream: io.BytesIO, names: _ModuleNames, open_sets: set[int]) -> None:
        super().__init__(stream)
        self._names, self._open_sets = names, open_sets

    def persistent_id(self, value: Any) -> Any:
        if type(value) is str:  # a new object, as the pickle memo would reveal interning
            return bytearray(value.encode(errors="surrogatepass"))
        if not isinstance(value, set | frozenset):
            return None
        if id(value) in self._open_sets:
            return "cycle"
        open_sets = self._open_sets | {id(value)}
        return sorted(_hash_value(member, self._names, open_sets) for member in value)

    def reducer_override(self, value: Any) -> Any:
        state: Any
        if isinstance(value, types.CodeType):
            self._names.imported.update(modules.list_imports(value))
            state = [getattr(value, f"co_{field}") for field in _CODE_FIELDS.split()]
        elif isinstance(value, TypeVar):  # cloudpickle gives it a random id
            state = [value.__name__]
        elif not isinstance(value, type | types.FunctionType):
            if isinstance(value, types.ModuleType):
                self._names.referenced.add(value.__name__)
            elif callable(value) and "__wrapped__" in getattr(value, "__dict__", ()):
                return list, (), [value.__wrapped__]  # such as `functools.cache`
            return super().reducer_override(value)
        elif (reduced := super().reducer_override(value)) is NotImplemented or len(reduced) < 3:
            self._names.referenced.add(value.__module__)
            return reduced
        else:
            # Pickled by value. Its arguments hold a file name, or a random id for a class.
            state = [
                {key: part[key] for key in sorted(part.keys() - _VOLATILE_KEYS)}
                for part in reduced[2]
            ]
            if isinstance(value, type):
                members = getattr(value, "__members__", {})
                state += [value.__bases__, {name: m.value for name, m in members.items()}]
            else:
                state.append(value.__code__)
        # As state, which is written after the object is memoized, it may refer to the object.
        return list, (), state


def _hash_value(value: Any, names: _ModuleNames, open_sets: set[int]) -> int:
    if type(value) is str:  # most members of large sets
        return xxhash.xxh3_128_intdigest(value.encode(errors="surrogatepass"))
    _CanonicalPickler(stream := io.BytesIO(), names, open_sets).dump(value)
    return xxhash.xxh3_128_intdigest(stream.getvalue())


def _get_loaded_state(module_name: str) -> dict[str, Any]:
    """What a module's functions and constants are in this process, which may predate its file."""
    return {
        name: getattr(value, "__code__", value)
        for name, value in getattr(sys.modules.get(module_name), "__dict__", {}).items()
        if not name.startswith("__")
        and (type(value) in _CONSTANT_TYPES or isinstance(value, types.FunctionType))
    }


def compute_fingerprint(function: Any) -> str:
    """Covers the code and data that `function` refers to, and the modules that it uses."""
    names = _ModuleNames(set(), set())
    function_hash = _hash_value(function, names, set())
    sources, library_names = modules.collect_modules(names.referenced | names.imported)
    loaded_states = [_get_loaded_state(s.name) for s in sources if s.name in names.referenced]
    identity = [
        function_hash,
        [(source.name, source.content) for source in sources],
        _hash_value(loaded_states, names, set()),
        modules.list_library_files(library_names),
    ]
    return xxhash.xxh3_128_hexdigest(repr(identity).encode())

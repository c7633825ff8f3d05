"""How kernels are compiled: without the GIL, and once per installation."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, cast

import numba


def kernel[Function: Callable[..., Any]](function: Function) -> Function:
    compiled = numba.njit(nogil=True, error_model="numpy")(function)
    # Where no directory is writable, as in some containers, each worker compiles for itself.
    with suppress(RuntimeError):
        compiled.enable_caching()
    return cast(Function, compiled)


def inlined[Function: Callable[..., Any]](function: Function) -> Function:
    """A helper for inner loops, where a call would count references to each array it is given."""
    return cast(Function, numba.njit(inline="always", error_model="numpy")(function))


# `array[at(i)]` says that i is not negative, which spares numba its wrap-around test.
at: Callable[[Any], int] = numba.uint64

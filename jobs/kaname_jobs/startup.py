"""Start-up costs that can be spared."""

import functools
import gc
import importlib
import sys


class _NoPandas:
    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        if name == "pandas":
            raise ModuleNotFoundError("kaname's commands run without pandas", name=name)


def skip_pandas() -> None:
    """Arrow tries once to import pandas, which takes half a second. No command needs it."""
    sys.meta_path.insert(0, refusal := _NoPandas())
    try:
        importlib.import_module("pyarrow").array([])
    finally:
        sys.meta_path.remove(refusal)


@functools.cache
def import_torch() -> None:
    """Its imports make many objects and no garbage, and looking for some takes a second."""
    collecting = gc.isenabled()
    gc.disable()
    try:
        for module in ("kaname.models.loading", "transformers.modeling_utils"):
            importlib.import_module(module)
    finally:
        gc.freeze()
        gc.unfreeze()  # which leaves them in the generation that is searched least often
        if collecting:
            gc.enable()


def warm_up(module: str) -> None:
    """Get a Spark worker ready for the tasks of a job."""
    skip_pandas()
    importlib.import_module(module)
    from kaname.arrays import group, starts

    group(starts([]), 1)  # numba sets itself up at the first call
    # PySpark collects garbage after every task. This spares it the modules' many objects.
    gc.freeze()

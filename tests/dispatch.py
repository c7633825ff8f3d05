"""What a CUDA graph requires of a step, checked on a CPU."""

from contextlib import contextmanager

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only


class OperatorRecorder(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.synchronizations = []
        self.traces = []  # for each call, a hash of its operators and their output shapes
        self._trace = []

    def __torch_dispatch__(self, operator, types, arguments=(), options=None):
        tags = set(operator.tags)
        if operator is torch.ops.aten.index.Tensor and all(
            index is None or index.dtype != torch.bool for index in arguments[1]
        ):
            tags.clear()  # only a boolean index makes the shape depend on data
        reads_device = tags & {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
        if reads_device:
            self.synchronizations.append(str(operator))
        result = operator(*arguments, **options or {})
        shapes = (x.shape for x in tree_leaves(result) if isinstance(x, torch.Tensor))
        self._trace.append((str(operator), *shapes))
        return result

    def wrap(self, function):
        def run_recorded(*arguments):
            self._trace = []
            with self, _ReadRecorder(self.synchronizations):
                result = function(*arguments)
            self.traces.append(hash(tuple(self._trace)))
            return result

        return run_recorded


class _ReadRecorder(torch.overrides.TorchFunctionMode):
    """On a CPU, these reads of a tensor dispatch no operator."""

    def __init__(self, synchronizations):
        super().__init__()
        self._synchronizations = synchronizations

    def __torch_function__(self, function, types, arguments=(), options=None):
        if getattr(function, "__name__", "") in ("tolist", "numpy", "cpu", "__array__"):
            self._synchronizations.append(function.__name__)
        return function(*arguments, **options or {})


class SimulatedGraph(TorchDispatchMode):
    """A CUDA graph on the CPU: a capture changes no state, and a replay reuses the same memory."""

    replay_count = 0

    def __init__(self):
        super().__init__()
        self._calls, self._overwritten = [], []

    def __torch_dispatch__(self, operator, types, arguments=(), options=None):
        if torch.Tag.inplace_view in operator.tags or operator.is_view:
            return operator(*arguments, **options or {})
        inputs = tree_map_only(torch.Tensor, torch.Tensor.detach, (arguments, options or {}))
        if operator._schema.is_mutable:
            self._overwritten += [(x, x.clone()) for x in tree_leaves(inputs[0][0])]
        result = operator(*arguments, **options or {})
        outputs = [] if operator._schema.is_mutable else tree_leaves(result)
        self._calls.append(
            (operator, inputs, tree_map_only(torch.Tensor, torch.Tensor.detach, outputs))
        )
        return result

    @contextmanager
    def capture(self, pool, **options):
        with torch.random.fork_rng([]), self:
            yield
        for tensor, original in reversed(self._overwritten):
            tensor.copy_(original)

    def pool(self):
        return None

    def replay(self):
        SimulatedGraph.replay_count += 1
        for operator, (arguments, options), outputs in self._calls:
            results = tree_leaves(operator(*arguments, **options))
            for output, result in zip(outputs, results, strict=False):
                if isinstance(output, torch.Tensor):
                    output.copy_(result)


def simulate_cuda_graphs(monkeypatch):
    replacements = {
        "CUDAGraph": SimulatedGraph,
        "graph": SimulatedGraph.capture,
        "get_rng_state": lambda _: torch.get_rng_state(),
        "set_rng_state": lambda state, _: torch.set_rng_state(state),
        "get_sync_debug_mode": lambda: 0,
        "set_sync_debug_mode": lambda _: None,
    }
    for name, replacement in replacements.items():
        monkeypatch.setattr(torch.cuda, name, replacement)
    monkeypatch.setattr(SimulatedGraph, "replay_count", 0)

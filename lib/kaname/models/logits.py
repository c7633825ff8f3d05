"""A model's logits at selected tokens only. The output layer can cost more than all the rest."""

from contextlib import ExitStack
from typing import Any

from torch import Tensor


def compute_logits(model: Any, indices: Tensor, cut_layer: Any, **inputs: Any) -> Tensor:
    """Return a row of logits for each index into the flattened tokens of `inputs`.

    Only those tokens enter `cut_layer`, after which the model must not mix positions.
    """
    was_cut = []

    def select_tokens(_: Any, states: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        was_cut.append(True)
        return tuple(x.flatten(0, 1).index_select(0, indices.to(x.device))[None] for x in states)

    with ExitStack() as stack:
        if cut_layer is not None:
            stack.enter_context(cut_layer.register_forward_pre_hook(select_tokens))
        logits = model(**inputs)[0].flatten(0, 1)
    # A few architectures use the output layer's weights without calling it.
    logits = logits if was_cut else logits.index_select(0, indices.to(logits.device))
    return logits.to(indices.device)


def select_log_probabilities(logits: Tensor, rows: Tensor, tokens: Tensor) -> Tensor:
    """`log_softmax` would write every entry, and loses about 1e-5 in its sum on a CPU."""
    shifted = logits.float() - logits.detach().amax(-1, keepdim=True)
    selected = shifted[rows, tokens]
    return selected - shifted.exp_().sum(-1).log()[rows]

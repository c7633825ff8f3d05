"""How large a model is, roughly, from its configuration."""

from typing import Any, NamedTuple


class Size(NamedTuple):
    embeddings: int  # weights
    layer: int  # the weights of one
    layers: int

    @staticmethod
    def of(config: dict[str, Any]) -> "Size":
        config = config.get("text_config") or config

        def first(*names: str) -> int:
            return int(next((config[name] for name in names if config.get(name)), 0))

        width = first("hidden_size", "n_embd", "dim", "d_model")
        inner = first("intermediate_size") * (first("num_local_experts", "num_experts") or 1)
        # A feed-forward block has three matrices if it is gated, and two if not.
        matrices = 3 if config.get("hidden_act") == "silu" or "hidden_activation" in config else 2
        return Size(
            width * first("vocab_size"),
            width * (4 * width + matrices * (inner or 4 * width)),
            first("num_hidden_layers", "n_layer", "n_layers", "num_layers"),
        )

    @property
    def weights(self) -> int:
        return self.embeddings + self.layer * self.layers

    def operations(self, layers: int | None = None) -> int:
        """For one token, through all the layers or the first few."""
        return 2 * self.layer * (layers or self.layers)

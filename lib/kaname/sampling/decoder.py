"""One decode step on the device: the forward pass over the KV cache, and sampling."""

import torch
from torch import Tensor

from kaname.models.batching import GPU_TOKENS, HostCopy
from kaname.models.causal import CausalModel
from kaname.models.cuda_graph import StepRunner
from kaname.models.ragged import IntArray, pad_to_length
from kaname.models.tree_attention import Layout
from kaname.models.tree_plan import KEY_FIELDS, TreePlan
from kaname.models.verification import is_on_one_gpu
from kaname.sampling.random_streams import sample_tokens

# Static batch sizes are the powers of two between these, then multiples of the second.
MIN_BATCH_SIZE, BATCH_SIZE_STEP = 64, 256
MIN_KEY_CAPACITY = 1 << 20
DRAWS_PER_NODE = 4  # the most draws of a step, as a multiple of its most nodes
CACHE_MEMORY_SHARE = 0.6  # of the GPU memory that the weights leave


def round_up_to_power_of_two(number: int) -> int:
    return 1 << max(int(number) - 1, 0).bit_length()


class Decoder:
    def __init__(self, causal: CausalModel) -> None:
        self.causal, model = causal, causal.model
        with torch.no_grad():
            capture = causal.uses_kernel and is_on_one_gpu(model)
        self.runner = StepRunner("decode step", causal.device, model.dtype, capture=capture)
        self.has_static_shapes = capture
        # While the host reads one step's tokens, a GPU runs another step on other draws.
        self.max_pending_steps = 2 if causal.device.type == "cuda" else 1
        self._bytes_per_slot, self._captured_slot_count = causal.cache.bytes_per_slot, 0

    @property
    def max_draws(self) -> int:
        return DRAWS_PER_NODE * self.causal.max_logit_rows

    def get_node_limit(self, live_draw_count: int) -> int:
        """Share the live draws between the pending steps, while each still fills the device."""
        share = max(-(-live_draw_count // self.max_pending_steps), BATCH_SIZE_STEP)
        return min(-(-share // BATCH_SIZE_STEP) * BATCH_SIZE_STEP, self.causal.max_logit_rows)

    def reserve_slots(self, minimum: int, maximum: int) -> int:
        """Allocate as many slots as fit. The count depends on no earlier shard or other process."""
        causal, slot_count = self.causal, maximum
        if causal.device.type == "cuda":
            parameters = list(causal.model.parameters())
            devices = {parameter.device for parameter in parameters}
            total = sum(torch.cuda.get_device_properties(d).total_memory for d in devices)
            free = CACHE_MEMORY_SHARE * (total - sum(p.nbytes for p in parameters))
            free *= min(causal.budget.max_tokens / GPU_TOKENS, 1)
            fitting = min(int(free / self._bytes_per_slot), round_up_to_power_of_two(maximum))
            slot_count = max(fitting, minimum)
        if slot_count > causal.cache.slot_count:
            causal.cache.resize(slot_count)
        # Scoring can also have resized the cache, whose addresses the graphs hold.
        if causal.cache.slot_count != self._captured_slot_count:
            self.runner.clear_graphs()
            self._captured_slot_count = causal.cache.slot_count
        return slot_count

    def release_memory(self) -> None:
        self.runner.clear_graphs()
        self.causal.cache.resize(0)

    def start_step(
        self, plan: TreePlan, tokens: IntArray, rows: IntArray, keys: IntArray
    ) -> HostCopy:
        """Feed each node its token, and sample after it for each draw, whose node is in `rows`."""
        draw_count = len(rows)
        if self.has_static_shapes:
            size = -(-len(tokens) // BATCH_SIZE_STEP) * BATCH_SIZE_STEP
            size = min(max(round_up_to_power_of_two(len(tokens)), MIN_BATCH_SIZE), size)
            plan, tokens = (
                plan.pad(size, self.causal.cache.scratch_slot),
                pad_to_length(tokens, size),
            )
            rows, keys = (pad_to_length(array, self.max_draws) for array in (rows, keys))
        layout, arrays = self.causal.build_inputs(plan, tokens)
        if self.has_static_shapes:
            layout = layout._replace(max_tile_keys=round_up_to_power_of_two(layout.max_tile_keys))
        capacity = KEY_FIELDS * max(round_up_to_power_of_two(len(plan.keys)), MIN_KEY_CAPACITY)
        return HostCopy(
            self.runner.run(self.run_step, (layout,), [rows, keys, *arrays], capacity, draw_count)
        )

    def run_step(self, layout: Layout, rows: Tensor, keys: Tensor, *inputs: Tensor) -> Tensor:
        nodes = torch.arange(len(inputs[0]), device=rows.device)
        return sample_tokens(self.causal.forward_tree(layout, nodes, *inputs), rows, keys)

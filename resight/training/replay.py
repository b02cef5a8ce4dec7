"""A step's passes as one CUDA graph. Python takes longer to launch a small net's kernels than a GPU to run them."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from resight.runtime.nested import map_tensors, tensors_in

Passes = Sequence[tuple[Any, ...]]

ORDINARY_STEPS = 3
"""cuDNN must have chosen its kernels before they can be recorded."""
MAX_MEMORY_SHARE = 1 / 3
"""A graph keeps its memory to itself, and validation needs some too. Larger steps keep a GPU busy anyway."""


class Replayed:
    """`learn`, which fills the model's gradients and returns its scalars, recorded once and then replayed."""

    def __init__(self, learn: Callable[[Passes], Mapping[str, Tensor]], model: nn.Module) -> None:
        self.learn, self.weights, self.calls = learn, list(model.parameters()), 0
        self.graph: torch.cuda.CUDAGraph | None = None

    def __call__(self, passes: Passes) -> Mapping[str, Tensor]:
        if self.calls == ORDINARY_STEPS and _memory_share(self.weights[0].device) < MAX_MEMORY_SHARE:
            self._record(passes)
        self.calls += 1
        if self.graph is None:
            return self.learn(passes)
        for recorded, new in zip(tensors_in(self.inputs), tensors_in(passes), strict=True):
            recorded.copy_(new)
        self.graph.replay()
        for weight, gradient in zip(self.weights, self.gradients, strict=True):
            weight.grad = gradient
        return self.scalars

    def _record(self, passes: Passes) -> None:
        self.inputs, self.graph = map_tensors(torch.clone, passes), torch.cuda.CUDAGraph()
        stream = torch.cuda.Stream(self.weights[0].device)
        # The loader's thread goes on pinning memory meanwhile.
        with torch.cuda.graph(self.graph, stream=stream, capture_error_mode="thread_local"):
            self.scalars = self.learn(self.inputs)
        self.gradients = [weight.grad for weight in self.weights]


def _memory_share(device: torch.device) -> float:
    return torch.cuda.max_memory_allocated(device) / torch.cuda.get_device_properties(device).total_memory

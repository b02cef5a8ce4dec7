"""Work on a GPU as CUDA graphs. Python takes longer to launch a network's kernels than a GPU to run them."""

import gc
import os
import threading
from collections import Counter
from collections.abc import Callable, Hashable
from functools import lru_cache
from typing import Any, NamedTuple

import torch
from torch import Tensor

from resight.runtime.nested import map_tensors, tensors_in

ORDINARY_CALLS = 3
"""Of one shape, before it is recorded: cuDNN must have chosen its kernels, and a rare shape isn't worth it."""
MAX_GRAPHS = 0 if os.environ.get("RESIGHT_NO_CUDA_GRAPHS") else 8
MAX_COUNTED = 1000
MAX_MEMORY_SHARE = 1 / 3
"""Graphs keep their memory to themselves, and other work needs some too. Larger work keeps a GPU busy anyway."""

_one_at_a_time = threading.Lock()
_read_while_recording: list[Tensor] = []


class _Graph(NamedTuple):
    graph: torch.cuda.CUDAGraph
    inputs: list[Tensor]
    outputs: Any
    constants: list[Tensor]


class Replayed[Inputs, Outputs]:
    """A function of tensors on a GPU, replayed for inputs whose shapes recur. The next call overwrites its outputs.

    The function may not read a tensor's values in Python, and must take its tables from `constant`.
    """

    def __init__(self, function: Callable[[Inputs], Outputs]) -> None:
        self.function, self.calls = function, Counter[Hashable]()
        self.graphs: dict[Hashable, _Graph] = {}
        self.stream: torch.cuda.Stream | None = None

    def __call__(self, inputs: Inputs) -> Outputs:
        tensors = tensors_in(inputs)
        shapes = tuple(tensor.shape for tensor in tensors)
        if recorded := self.graphs.get(shapes):
            for old, new in zip(recorded.inputs, tensors, strict=True):
                old.copy_(new)
            recorded.graph.replay()
            return recorded.outputs
        outputs = self.function(inputs)
        if len(self.calls) == MAX_COUNTED:
            self.calls.clear()
        self.calls[shapes] += 1
        if self.calls[shapes] == ORDINARY_CALLS and len(self.graphs) < MAX_GRAPHS and _has_room(tensors[0].device):
            self.graphs[shapes] = self._record(inputs, tensors[0].device)
        return outputs

    def _record(self, inputs: Inputs, device: torch.device) -> _Graph:
        graph, pool = torch.cuda.CUDAGraph(), next((other.graph.pool() for other in self.graphs.values()), None)
        with torch.inference_mode(False):  # or no call outside that mode could fill them again
            inputs = map_tensors(torch.clone, inputs)
        gc.collect()  # an abandoned graph that was freed during the recording would spoil it
        with _one_at_a_time, torch.cuda.device(device):
            self.stream = self.stream or torch.cuda.Stream()  # graphs share memory only if they share the stream
            _read_while_recording.clear()
            # A loader's thread goes on pinning memory meanwhile.
            with torch.cuda.graph(graph, pool, self.stream, capture_error_mode="thread_local"):
                outputs = self.function(inputs)
            return _Graph(graph, tensors_in(inputs), outputs, _read_while_recording.copy())


def recording(tensor: Tensor) -> bool:
    """Whether work on it is being recorded, so that its values cannot be read."""
    return tensor.is_cuda and torch.cuda.is_current_stream_capturing()


def constant(values: Hashable, device: torch.device, dtype: torch.dtype = torch.float32) -> Tensor:
    """Nested tuples of numbers as a tensor, not to be changed. A GPU keeps it, as each copy makes Python wait."""
    return torch.tensor(values, dtype=dtype) if device.type == "cpu" else held(_on_device(values, device, dtype))


def held(cached: Tensor) -> Tensor:
    """A cache's tensor. A graph that reads it keeps it alive once the cache has let it go."""
    if recording(cached):
        _read_while_recording.append(cached)
    return cached


@lru_cache(maxsize=256)
@torch.inference_mode(False)
def _on_device(values: Hashable, device: torch.device, dtype: torch.dtype) -> Tensor:
    return torch.tensor(values, dtype=dtype, device=device)


def _has_room(device: torch.device) -> bool:
    total = torch.cuda.get_device_properties(device).total_memory
    needed = torch.cuda.max_memory_allocated(device)
    return needed < MAX_MEMORY_SHARE * total and torch.cuda.memory_reserved(device) + needed < total

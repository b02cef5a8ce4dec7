"""BN statistics as plain averages over the training data, in place of moving ones."""

from contextlib import closing
from itertools import islice
from typing import Any

import torch
from torch import Tensor, nn

from resight.console import progress
from resight.options.training import BatchOptions, LoopOptions
from resight.runtime import distributed
from resight.runtime.devices import Runtime
from resight.training.batches import BatchPlan, load_batches
from resight.training.task import Task


@torch.no_grad()
def recompute_bn(model: nn.Module, task: Task[Any, Any], config: LoopOptions, runtime: Runtime) -> None:
    """Give each unfrozen BN the mean and variance of `config.recompute_bn` batches, or of an epoch if that is less."""
    norms = [module for module in model.modules() if isinstance(module, nn.BatchNorm2d)]
    if not (norms and config.recompute_bn):
        return
    sums: dict[nn.Module, Tensor] = {}

    def add(norm: nn.Module, inputs: tuple[Tensor]) -> None:
        # Sums of squares, because averaging each batch's variance would miss the variance between batches.
        variance, mean = (value.cpu().double() for value in torch.var_mean(inputs[0].float(), (0, 2, 3), correction=0))
        count = inputs[0].numel() / len(mean)
        sums[norm] = sums.get(norm, 0) + count * torch.stack([torch.ones_like(mean), mean, variance + mean**2])

    hooks = [norm.register_forward_pre_hook(add) for norm in norms]
    torch.manual_seed(config.seed)
    runtime.place(model).train()
    batching = config.only(BatchOptions)
    passes = min(config.recompute_bn, BatchPlan.of(task, batching).steps_per_epoch) * batching.accumulate
    batches = load_batches(task, batching, runtime.device)
    with closing(batches), runtime.autocast(), progress("BN statistics") as show:
        for done, batch in enumerate(islice(batches, passes), 1):
            model(*batch.inputs)
            show(done / passes, "")
    for hook in hooks:
        hook.remove()
    for norm in filter(sums.__contains__, norms):
        assert norm.running_mean is not None and norm.running_var is not None
        count, total, squares = torch.stack(distributed.gather(sums[norm])).sum(0)
        norm.running_mean.copy_(total / count)
        norm.running_var.copy_((squares / count - (total / count) ** 2).clamp(min=0))

"""Optimisers, and how their learning rate follows the batch size."""

from collections import defaultdict
from itertools import chain
from typing import Any

import torch
from torch import nn
from torch.optim import SGD, Adam, AdamW, Optimizer

from resight.options.training import OptimizerOptions
from resight.runtime.parameter_groups import declared_parameters
from resight.training.muon import Muon, suits_muon


class TensorFlowRMSProp(Optimizer):
    """RMSProp as the Inception paper ran it.

    Unlike `torch.optim.RMSprop`, epsilon is inside the root, the mean square starts at 1,
    and the momentum holds steps that are already scaled by the rate.
    """

    def __init__(self, params: Any, lr: float, momentum: float = 0.9, decay: float = 0.9, eps: float = 1.0) -> None:
        super().__init__(params, {"lr": lr, "momentum": momentum, "decay": decay, "eps": eps, "weight_decay": 0.0})

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for weight in group["params"]:
                if weight.grad is None:
                    continue
                state = self.state[weight]
                if not state:
                    state.update(mean_square=torch.ones_like(weight), velocity=torch.zeros_like(weight))
                gradient = weight.grad.add(weight, alpha=group["weight_decay"])
                root = state["mean_square"].lerp_(gradient.square(), 1 - group["decay"]).add(group["eps"]).sqrt_()
                weight.sub_(state["velocity"].mul_(group["momentum"]).addcdiv_(gradient, root, value=group["lr"]))


def peak_lr(options: OptimizerOptions, batch_size: int) -> float:
    """The rate for the real batch size: in proportion, or with its square root for Adam and Muon."""
    ratio = batch_size / (options.lr_batch_size or batch_size)
    return options.lr * (ratio**0.5 if options.optimizer in ("adam", "adamw", "muon") else ratio)


def build_optimizer(
    model: nn.Module, options: OptimizerOptions, dtype: torch.dtype, backbone_lr: float = 1
) -> Optimizer:
    """Each parameter group carries its "lr_scale". `dtype` is the one in which matrix products are fast."""
    members, (backbone, no_muon) = defaultdict(list), declared_parameters(model)
    left_to_adamw = backbone | no_muon
    for weight in model.parameters():
        if weight.requires_grad:
            decay = options.weight_decay if weight.ndim > 1 or options.decay_all else 0.0
            orthogonal = options.optimizer == "muon" and suits_muon(weight) and weight not in left_to_adamw
            members[backbone_lr if weight in backbone else 1, decay, orthogonal].append(weight)
    groups = [
        {"params": params, "lr_scale": scale, "weight_decay": decay, "orthogonal": orthogonal}
        for (scale, decay, orthogonal), params in members.items()
    ]
    if options.optimizer == "muon":
        return Muon(groups, options.lr, options.momentum, dtype)
    if options.optimizer == "rmsprop":
        return TensorFlowRMSProp(groups, options.lr, options.momentum)
    if options.optimizer == "sgd":
        nesterov = options.nesterov and options.momentum > 0
        sgd = SGD(groups, options.lr, options.momentum, nesterov=nesterov, fused=True)
        # Fused SGD would leave these uninitialised if the loss scaler skipped its first step.
        for weight in chain(*members.values()) if options.momentum else ():
            sgd.state[weight]["momentum_buffer"] = torch.zeros_like(weight)
        return sgd
    return (AdamW if options.optimizer == "adamw" else Adam)(groups, options.lr, (options.momentum, 0.999), fused=True)

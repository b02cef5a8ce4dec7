"""Muon (Jordan et al. 2024): a convolution's update moves every direction of its weights about equally far."""

from functools import reduce
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import AdamW

NEWTON_SCHULZ = 3.4445, -4.775, 2.0315
ITERATIONS = 3
"""Of the usual five. The last two would cost two thirds more, and a detector learns no faster for them."""
STEP_SIZE = 0.4
"""Root mean square of an orthogonal update, over the rate: twice that of a typical AdamW update."""
NARROWEST = 16


def suits_muon(weight: Tensor) -> bool:
    """Hidden convolutions. A layer that reads pixels, or is grouped finely, has too few inputs."""
    return weight.ndim == 4 and min(weight.shape[:2]) >= NARROWEST


class Muon(AdamW):
    """AdamW, except in the groups marked "orthogonal".

    `torch.optim.Muon` takes no convolutions, and works in bf16 even on CPUs that emulate it.
    """

    def __init__(self, groups: list[dict[str, Any]], lr: float, momentum: float, dtype: torch.dtype) -> None:
        # Fused group by group: told so as a whole, the loss scaler would leave it to us to skip a step that overflowed.
        super().__init__([group | {"fused": True} for group in groups], lr, (momentum, 0.999))
        self.dtype = dtype

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for weight in group["params"] if group["orthogonal"] else ():
                self._step_orthogonally(weight, group)
        super().step()

    def _step_orthogonally(self, weight: nn.Parameter, group: dict[str, Any]) -> None:
        gradient, weight.grad = weight.grad, None  # AdamW then passes it over
        if gradient is None:
            return
        state, momentum = self.state[weight], group["betas"][0]
        if not state:  # AdamW loads no state without a step
            state.update(step=torch.zeros(()), velocity=torch.zeros_like(weight))
        ahead = gradient.lerp_(state["velocity"].lerp_(gradient, 1 - momentum), momentum).permute(0, 2, 3, 1)
        update = orthogonalised(ahead.flatten(1), self.dtype)
        weight.mul_(1 - group["lr"] * group["weight_decay"]).permute(0, 2, 3, 1).add_(
            update.reshape(ahead.shape), alpha=-group["lr"] * STEP_SIZE * max(update.shape) ** 0.5
        )


def orthogonalised(matrix: Tensor, dtype: torch.dtype) -> Tensor:
    """The same singular vectors, with all but the faintest singular values near 1."""
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonalised(matrix.T, dtype).T
    a, b, c = NEWTON_SCHULZ
    x = (matrix / matrix.norm().clamp(min=1e-12)).to(dtype)
    # Each iteration multiplies x by a polynomial of its Gram matrix, so all but two products can be of that small size.
    gram, factors = x @ x.T, list[Tensor]()
    for iteration in range(ITERATIONS):
        if iteration:
            gram = factors[-1] @ gram @ factors[-1]
        factors.append(torch.addmm(gram, gram, gram, beta=b, alpha=c))
        factors[-1].diagonal().add_(a)
    return reduce(torch.matmul, factors) @ x

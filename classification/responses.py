"""How strongly each 3×3 layer responds: the ResNet paper's evidence that residual functions stay near zero."""

from collections import defaultdict
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from backbones import ConvUnit
from classification.data import Split
from classification.inference.classifier import Classifier
from classification.model import Model
from resight.report.charts import Line, line_chart
from resight.report.plots import write_plot
from resight.runtime.devices import Runtime


def layer_responses(model: Model, split: Split, runtime: Runtime) -> np.ndarray:
    """[layers] the standard deviation of each 3×3's output over the images: after BN, before any sum or ReLU."""
    moments: dict[nn.Module, Tensor] = defaultdict(lambda: torch.zeros(3, dtype=torch.float64))

    def note(unit: ConvUnit, inputs: tuple[Tensor, ...]) -> None:
        # A unit folds its BN and activates in place, so the response is computed again here.
        conv, x = unit.conv, inputs[0]
        out = F.conv2d(x, *unit.folded(x.dtype), conv.stride, conv.padding, conv.dilation, conv.groups).float()
        moments[unit] += torch.tensor([out.numel(), out.sum().item(), out.square().sum().item()])

    units = [unit for unit in model.modules() if isinstance(unit, ConvUnit) and unit.conv.kernel_size == (3, 3)]
    with ExitStack() as hooks:
        for unit in units:
            hooks.enter_context(unit.register_forward_pre_hook(note))
        classifier = Classifier.of(runtime.place(model), runtime)
        for chunk in classifier.chunks(len(split)):
            classifier.probabilities([classifier.views(split.image(index)) for index in chunk])
    count, total, squares = torch.stack(list(moments.values())).numpy().T
    return np.sqrt(squares / count - (total / count) ** 2)


def plot_responses(path: Path, responses: Mapping[str, np.ndarray]) -> None:
    """Each model's layers in their order, and from the strongest down."""
    in_order = [Line(name, np.arange(1, len(values) + 1), values) for name, values in responses.items()]
    by_size = [line._replace(y=np.sort(line.y)[::-1]) for line in in_order]
    title = "Standard deviation of 3×3 responses"
    charts = line_chart(title, "layer", in_order), line_chart(title, "layer, by size", by_size)
    write_plot(path, list(filter(None, charts)))

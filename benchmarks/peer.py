"""The peer for accuracy per minute: torchvision's Faster R-CNN, tuned by hand for a CPU."""

import math
import time
from collections import OrderedDict
from itertools import pairwise
from typing import Any

import numpy as np
import torch
import torchvision
from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_eval
from torchvision.models.detection import FasterRCNN
from torchvision.models.detection.anchor_utils import AnchorGenerator
from torchvision.models.detection.backbone_utils import BackboneWithFPN
from torchvision.models.detection.faster_rcnn import FastRCNNPredictor, TwoMLPHead
from torchvision.ops import MultiScaleRoIAlign

from detection.data import Annotations, Predictions
from detection.data.images import read_annotated
from resight.runtime.devices import Runtime

FPN_WIDTH, HEAD_WIDTH, POOLED = 128, 512, 7
ANCHOR_SIZES = (24, 36), (56, 80), (120, 170), (230, 300)
ZOOMS = 0.8, 0.9, 1.0
BATCH, LR, TRUNK_LR, DECAY, WARMUP = 2, 5e-4, 0.1, 0.05, 0.05


class InReducedPrecision(nn.Module):
    """Autocast for one part. torchvision's box arithmetic needs float32 around it."""

    def __init__(self, part: nn.Module, runtime: Runtime) -> None:
        super().__init__()
        self.part, self.runtime = runtime.place(part), runtime

    def forward(self, inputs: Tensor | list[Tensor]) -> Any:
        with self.runtime.autocast():
            return _in_float32(self.part(inputs))


def _in_float32(outputs: Any) -> Any:
    if isinstance(outputs, dict):
        return OrderedDict((name, value.float()) for name, value in outputs.items())
    return outputs.float() if isinstance(outputs, Tensor) else [_in_float32(value) for value in outputs]


def folded_resnet(name: str, tensors: dict[str, Tensor]) -> nn.Module:
    """torchvision's ResNet with these weights, and each BN folded into the convolution before it."""
    resnet = torchvision.models.get_model(name).eval()
    resnet.load_state_dict(tensors)
    for parent in list(resnet.modules()):
        for (conv_name, conv), (norm_name, norm) in pairwise(list(parent.named_children())):
            if isinstance(norm, nn.BatchNorm2d):
                setattr(parent, conv_name, fuse_conv_bn_eval(conv, norm))
                setattr(parent, norm_name, nn.Identity())
    return resnet


def build(resnet: Any, class_count: int, size: int, runtime: Runtime) -> FasterRCNN:
    for part in resnet.conv1, resnet.layer1:
        part.requires_grad_(False)
    widths = [resnet.fc.in_features // share for share in (4, 2, 1)]
    trunk = InReducedPrecision(
        BackboneWithFPN(resnet, {"layer2": "0", "layer3": "1", "layer4": "2"}, widths, FPN_WIDTH), runtime
    )
    trunk.out_channels = FPN_WIDTH  # type: ignore[assignment]
    peer = FasterRCNN(
        trunk,
        min_size=tuple(round(zoom * size) for zoom in ZOOMS),  # testing takes the last
        max_size=size * 5 // 3,
        rpn_anchor_generator=AnchorGenerator(ANCHOR_SIZES, ((0.5, 1, 2),) * len(ANCHOR_SIZES)),
        rpn_pre_nms_top_n_train=400,
        rpn_post_nms_top_n_train=300,
        rpn_post_nms_top_n_test=300,
        box_roi_pool=MultiScaleRoIAlign(["0", "1", "2"], POOLED, sampling_ratio=1),
        box_head=InReducedPrecision(TwoMLPHead(FPN_WIDTH * POOLED**2, HEAD_WIDTH), runtime),
        box_predictor=FastRCNNPredictor(HEAD_WIDTH, class_count + 1),
        box_batch_size_per_image=96,
        box_score_thresh=0.01,
    )
    peer.rpn.head = InReducedPrecision(peer.rpn.head, runtime)
    return peer.to(runtime.device)


def train(peer: FasterRCNN, split: Annotations, minutes: float, runtime: Runtime) -> int:
    """AdamW, with a warm-up and a cosine over the time. Returns the number of images seen."""
    pretrained = set(peer.backbone.part.body.parameters())
    learning = [weight for weight in peer.parameters() if weight.requires_grad]
    groups = [
        {"params": [weight for weight in learning if (weight in pretrained) == in_trunk], "peak": LR * factor}
        for in_trunk, factor in ((True, TRUNK_LR), (False, 1))
    ]
    optimizer = torch.optim.AdamW(groups, weight_decay=DECAY, fused=True)
    rng, order, seen, started = np.random.default_rng(0), list[int](), 0, time.monotonic()
    peer.train()
    while (share := (time.monotonic() - started) / (60 * minutes)) < 1:
        if len(order) < BATCH:
            order = rng.permutation(len(split)).tolist()
        for group in optimizer.param_groups:
            group["lr"] = group["peak"] * min(share / WARMUP, (1 + math.cos(math.pi * share)) / 2)
        batch = [_sample(split, order.pop(), rng.random() < 0.5, runtime.device) for _ in range(BATCH)]
        losses = peer([image for image, _ in batch], [target for _, target in batch])
        torch.stack(list(losses.values())).sum().backward()
        optimizer.step()
        optimizer.zero_grad()
        seen += BATCH
    return seen


@torch.inference_mode()
def detect(peer: FasterRCNN, split: Annotations, runtime: Runtime) -> Predictions:
    peer.eval()
    found = [peer([_sample(split, index, False, runtime.device)[0]])[0] for index in range(len(split))]
    joined = {key: torch.cat([one[key] for one in found]).cpu().numpy() for key in found[0]}
    images = np.repeat(np.arange(len(split)), [len(one["scores"]) for one in found])
    return Predictions(images, joined["boxes"], joined["scores"], joined["labels"] - 1)


def _sample(split: Annotations, index: int, mirror: bool, device: torch.device) -> tuple[Tensor, dict[str, Tensor]]:
    """An image [3, height, width] in 0..1 and its objects, without the difficult ones."""
    image = torch.from_numpy(read_annotated(split, index)).to(device).permute(2, 0, 1) / 255
    rows = split.rows(index)
    kept = ~split.ignored[rows]
    boxes = torch.tensor(split.boxes[rows][kept], dtype=torch.float32, device=device)
    labels = torch.tensor(split.labels[rows][kept] + 1, dtype=torch.long, device=device)
    if mirror:
        image, boxes[:, [0, 2]] = image.flip(2), image.shape[2] - boxes[:, [2, 0]]
    return image, {"boxes": boxes, "labels": labels}

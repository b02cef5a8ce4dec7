"""The stock torchvision model that has a Resight detector's architecture and weights."""

import torch
import torchvision
from torch import Tensor, nn
from torchvision.models._utils import IntermediateLayerGetter
from torchvision.models.detection import FasterRCNN as StockRCNN
from torchvision.models.detection.anchor_utils import AnchorGenerator
from torchvision.models.detection.backbone_utils import BackboneWithFPN
from torchvision.models.detection.faster_rcnn import FastRCNNPredictor
from torchvision.ops import FrozenBatchNorm2d, MultiScaleRoIAlign

import backbones
from detection.config import OutputOptions
from detection.model import FasterRCNN


def stock_twin(network: FasterRCNN, output: OutputOptions) -> StockRCNN:
    """For a network on one of torchvision's ResNets, with torchvision's geometry and default widths."""
    architecture, sampling = network.architecture, network.sampling
    resnet = torchvision.models.get_model(architecture.backbone, norm_layer=FrozenBatchNorm2d)
    resnet.fc = nn.Identity()
    ours = {key.removeprefix("backbone."): tensor for key, tensor in network.state_dict().items()}
    ours |= {key.replace("roi_heads.stage.", "stages.3."): tensor for key, tensor in ours.items()}
    for key, tensor in backbones.native_keys(resnet.state_dict()).items():
        tensor.copy_(ours[key])
    for part in resnet.conv1, resnet.layer1:
        part.requires_grad_(False)

    channels, classes = network.roi_heads.width, len(architecture.classes) + 1
    if architecture.arch == "c4":
        trunk = IntermediateLayerGetter(resnet, {"layer3": "0"})
        trunk.out_channels = channels // 2
        parts = {
            "rpn_anchor_generator": AnchorGenerator((architecture.anchor_sizes,), (architecture.anchor_ratios,)),
            "box_roi_pool": MultiScaleRoIAlign(["0"], 14, 2),
            "box_head": nn.Sequential(resnet.layer4, nn.AdaptiveAvgPool2d(1)),
            "box_predictor": FastRCNNPredictor(channels, classes),
        }
    else:
        widths = [(64 if architecture.backbone in ("resnet18", "resnet34") else 256) * 2**level for level in range(4)]
        trunk = BackboneWithFPN(resnet, {f"layer{level + 1}": str(level) for level in range(4)}, widths, 256)
        sizes = tuple((size,) for size in architecture.anchor_sizes)
        parts = {
            "rpn_anchor_generator": AnchorGenerator(sizes, (architecture.anchor_ratios,) * 5),
            "num_classes": classes,
        }
    twin = StockRCNN(
        trunk,
        min_size=output.size,
        max_size=output.long_side,
        rpn_pre_nms_top_n_train=sampling.train_candidates,
        rpn_post_nms_top_n_train=sampling.train_proposals,
        rpn_pre_nms_top_n_test=output.candidates,
        rpn_post_nms_top_n_test=output.proposals,
        rpn_batch_size_per_image=sampling.anchors,
        box_batch_size_per_image=sampling.regions,
        box_positive_fraction=sampling.foreground,
        box_score_thresh=output.min_score,
        box_nms_thresh=output.nms,
        **parts,
    )
    _copy_heads(ours, twin)
    return twin


@torch.no_grad()
def _copy_heads(ours: dict[str, Tensor], twin: StockRCNN) -> None:
    for kind in "weight", "bias":
        outputs = ours[f"rpn.outputs.conv.{kind}"].unflatten(0, (-1, 5))
        theirs = {
            "rpn.head.conv.0.0": ours[f"rpn.convs.0.conv.{kind}"],
            "rpn.head.cls_logits": outputs[:, 0],
            "rpn.head.bbox_pred": outputs[:, 1:].flatten(0, 1),
            "roi_heads.box_predictor.cls_score": ours[f"roi_heads.predictor.cls_score.{kind}"],
            "roi_heads.box_predictor.bbox_pred": ours[f"roi_heads.predictor.bbox_pred.{kind}"],
        }
        if hasattr(twin.backbone, "fpn"):
            for block in (f"fpn.{name}_blocks.{level}" for name in ("inner", "layer") for level in range(4)):
                theirs[f"backbone.{block}.0"] = ours[f"{block}.conv.{kind}"]
            first, second = (ours[f"roi_heads.dense.{layer}.conv.{kind}"].squeeze() for layer in range(2))
            if kind == "weight":  # torchvision flattens a region channels-first
                first = first.unflatten(1, (49, -1)).transpose(1, 2).flatten(1)
            theirs |= {"roi_heads.box_head.fc6": first, "roi_heads.box_head.fc7": second}
        for name, tensor in theirs.items():
            twin.get_parameter(f"{name}.{kind}").copy_(tensor)

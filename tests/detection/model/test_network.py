import pytest
import torch

import backbones
from benchmarks.twin import stock_twin
from detection.config import Architecture, OutputOptions, SamplingOptions
from detection.model import FasterRCNN, Regions, Targets
from detection.training.loading import padded_targets

BOXES, LABELS = torch.tensor([[10.0, 12, 50, 60], [60, 30, 120, 90], [30, 40, 48, 56]]), torch.tensor([1, 3, 2])
TARGETS = padded_targets([(BOXES, LABELS)])


@pytest.mark.parametrize("arch, backbone", [("c4", "resnet50"), ("fpn", "resnet18")])
def test_losses_and_gradients_equal_stock_torchvisions(make_network, make_image, arch, backbone):
    widths = {"backbone_options": {}, "fpn_width": 256, "head_width": 1024}
    network = make_network(arch, backbone=backbone, torchvision_geometry=True, **widths).train()
    # Room for every anchor and region, so that neither side's random sampling leaves any out.
    network.sampling = SamplingOptions(anchors=9999, train_proposals=6, regions=9, foreground=1)
    twin, image = stock_twin(network, OutputOptions(size=96)).train(), torch.from_numpy(make_image())
    got = network([image], TARGETS)
    expected = twin([image.permute(2, 0, 1) / 255], [{"boxes": BOXES, "labels": LABELS}])
    names = "loss_objectness", "loss_rpn_box_reg", "loss_classifier", "loss_box_reg"
    torch.testing.assert_close(list(got.values()), [expected[name] for name in names], atol=1e-4, rtol=1e-4)

    sum(got.values()).backward()
    sum(expected.values()).backward()
    with torch.no_grad():  # a twin of the gradients puts them under torchvision's names
        for weight in network.parameters():
            weight.copy_(weight.grad)
    gradients = stock_twin(network, OutputOptions()).parameters()
    for (name, theirs), ours in zip(twin.named_parameters(), gradients, strict=True):
        if theirs.requires_grad:
            assert (ours - theirs.grad).norm() <= 2e-3 * theirs.grad.norm(), name


@pytest.mark.parametrize("name", backbones.names())
def test_every_backbone_takes_a_step_in_c4_and_fpn(name, make_image):
    def depth():
        with torch.device("meta"):
            return sum(map(len, backbones.create(name).stages))

    image = torch.from_numpy(make_image(64, 64))
    narrow = {"width": 0.125 if "29" in name or "50" in name or "inception" in name else 0.25}
    for arch in "c4", "fpn":
        facts = {"classes": ("a",), "class_ids": (1,), "mean": (0.5,) * 3, "std": (0.5,) * 3, "anchor_sizes": (16,) * 5}
        network = FasterRCNN(
            Architecture(arch=arch, backbone=name, backbone_options=narrow, fpn_width=8, head_width=8, **facts)
        )
        network.sampling = SamplingOptions(regions=4, train_proposals=4, anchors=8, foreground=0.5)
        if depth() > 100:  # too deep to stay finite without its BN
            network.backbone.freeze(2)
        else:
            backbones.freeze_bn(network.roi_heads)
        losses = network([image], Targets(BOXES[None, :1], LABELS[None, :1]))
        sum(losses.values()).backward()
        assert all(loss.isfinite() for loss in losses.values())
        assert all(weight.grad is not None for weight in network.parameters() if weight.requires_grad)


@pytest.mark.parametrize("arch", ["c4", "fpn"])
def test_an_image_without_objects_trains_every_weight(make_network, make_image, arch):
    network = make_network(arch, context=True).train()
    losses = network([torch.from_numpy(make_image())], padded_targets([(BOXES[:0], LABELS[:0])]))
    sum(losses.values()).backward()
    assert losses["rpn_box_loss"] == losses["region_box_loss"] == 0 < losses["region_class_loss"]
    assert all(weight.grad.isfinite().all() for weight in network.parameters())


def test_boxes_and_losses_stay_float32_under_autocast(make_network, make_image):
    network, image = make_network("fpn"), torch.from_numpy(make_image(64, 1100))
    with torch.autocast("cpu", torch.bfloat16):
        features = network.features([image])
        regions = network.propose(features, 100, 20)
        scored = network.predict(network.describe(features, regions), regions, features.extent)
        anchors, losses = network.rpn.anchors(features), network([image], TARGETS)
    assert {level.dtype for level in features.maps} == {torch.bfloat16}
    assert {tensor.dtype for tensor in (regions.boxes, *scored[:2], *losses.values())} == {torch.float32}
    assert 1020.5 in (anchors[:, 0] + anchors[:, 2]) / 2


def test_anchors_follow_the_declared_strides(make_network, make_image):
    network = make_network("fpn")
    anchors = network.rpn.anchors(network.features([torch.from_numpy(make_image(64, 600))]))
    assert (anchors[-1, :2] + anchors[-1, 2:]).div(2).tolist() == [9 * 64 + 0.5, 0.5]  # 608 // 10 would give 60


@pytest.mark.parametrize("pooling", ["align", "max"])
def test_only_finite_boxes_reach_pooling(make_network, make_image, pooling):
    network = make_network(pooling=pooling)
    network.rpn.outputs.conv.bias.data[1:] = torch.nan
    image = torch.from_numpy(make_image())
    assert network.propose(network.features([image]), 100, 20).boxes.isfinite().all()
    assert not sum(network([image], TARGETS).values()).isfinite()


@pytest.mark.parametrize("arch", ["c4", "fpn"])
def test_context_is_the_true_extent_through_the_same_layers(make_network, make_image, arch):
    network = make_network(arch, context=True)
    small, large = torch.from_numpy(make_image(70, 90)), torch.from_numpy(make_image(192, 256))
    features, first = network.features([small, large]), torch.zeros(1, dtype=torch.long)
    own, context = network.describe(features, Regions(BOXES[:1], first)).chunk(2, 1)
    torch.testing.assert_close(own, network.roi_heads(features, Regions(BOXES[:1], first)))
    torch.testing.assert_close(context, network.roi_heads(features, Regions(torch.tensor([[0.0, 0, 90, 70]]), first)))

    for level, stage in zip(features.maps, network.backbone.levels, strict=True):  # rewrite what lies in the padding
        level.data[0, :, 70 // stage.stride + 2 :] = level.data[0, :, :, 90 // stage.stride + 2 :] = 99
    features = features._replace(tables=network.roi_heads.tables(features.maps))
    torch.testing.assert_close(network.describe(features, Regions(BOXES[:1], first)).chunk(2, 1)[1], context)


@pytest.mark.parametrize("arch", ["c4", "fpn"])
@pytest.mark.parametrize("context", [False, True])
def test_distant_pixels_matter_only_with_context(make_network, make_image, arch, context):
    network, image = make_network(arch, context=context), torch.from_numpy(make_image(64, 1024))
    changed, regions = image.clone(), Regions(BOXES[:1], torch.zeros(1, dtype=torch.long))
    changed[:, 700:] = 255 - changed[:, 700:]
    before, after = (
        network.predict(network.describe(features, regions), regions, features.extent).scores
        for features in (network.features([image]), network.features([changed]))
    )
    assert torch.equal(before, after) != context

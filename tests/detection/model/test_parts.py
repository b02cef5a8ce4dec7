"""Each replaced part against torchvision's own."""

import pytest
import torch
from torchvision import ops
from torchvision.models.detection._utils import Matcher

from backbones import Stage
from detection.model import Regions, Targets, matching, suppression
from detection.model.pooling import on_levels, roi_align
from detection.model.structures import IGNORED, Table


def random_boxes(*shape, spread=100.0, sides=(2.0, 60.0)):
    corners = torch.rand(*shape, 2) * spread
    return torch.cat([corners, corners + torch.empty(*shape, 2).uniform_(*sides)], -1)


@pytest.mark.parametrize("size, samples, step", [(7, 2, 1), (14, 2, 2), (3, 1, 1), (7, 3, 2)])
def test_pooling_equals_roi_align_with_gradients_also_beyond_the_map(size, samples, step):
    torch.manual_seed(0)
    level = torch.randn(2, 5, 9, 12, requires_grad=True)
    boxes, images = random_boxes(40, spread=200, sides=(1, 120)) - 40, torch.randint(2, (40,))
    levels, cells = on_levels(boxes, [Stage(5, 16, offset=8)], aligned=True)
    got = roi_align(Table.of([level]), Regions(cells, images), levels, size, samples, step)
    expected = ops.roi_align(level, torch.cat([images[:, None], boxes], 1), size, 1 / 16, samples, aligned=True)
    expected, upstream = expected[:, :, ::step, ::step], torch.randn_like(got)
    torch.testing.assert_close(got, expected, atol=1e-4, rtol=0)
    torch.testing.assert_close(
        *(torch.autograd.grad(out, level, upstream) for out in (got, expected)), atol=2e-4, rtol=0
    )


def test_pooling_reads_the_place_that_the_grid_declares():
    stage = Stage(1, 16, offset=0.5)
    cell_centres = (stage.offset + 16 * torch.arange(12.0)).expand(1, 1, 12, 12)
    levels, cells = on_levels(torch.tensor([[40.0, 40, 100, 100]]), [stage], aligned=True)
    pooled = roi_align(Table.of([cell_centres]), Regions(cells, levels), levels, 3, 2)
    assert pooled[0, 0, 0].tolist() == pytest.approx([50, 70, 90])


@pytest.mark.parametrize("pairs_at_once", [500, 2**20])
def test_matching_equals_torchvisions_matcher(monkeypatch, pairs_at_once):
    monkeypatch.setattr(matching, "MAX_PAIRS_ON_CPU", pairs_at_once)
    torch.manual_seed(0)
    anchors, objects, labels = random_boxes(500), random_boxes(2, 7), torch.ones(2, 7, dtype=torch.long)
    objects[1, 4:], labels[1, 4:] = 0, 0
    matches = matching.match(anchors[None], Targets(objects, labels), 0.3, 0.7, best_is_positive=True)
    for image, count in enumerate((7, 4)):
        expected = Matcher(0.7, 0.3, True)(ops.box_iou(objects[image, :count], anchors))
        got = torch.where(matches.positive, matches.objects, torch.where(matches.negative, -1, -2))[image]
        assert got.tolist() == expected.tolist()


def test_an_object_that_no_anchor_touches_makes_none_positive():
    targets = Targets(torch.tensor([[[900.0, 900, 950, 950]]]), torch.ones(1, 1, dtype=torch.long))
    assert matching.match(random_boxes(1, 50), targets, 0.3, 0.7, best_is_positive=True).negative.all()


def test_crowds_are_neither_objects_nor_background():
    targets = Targets(torch.tensor([[[0.0, 0, 100, 100], [60, 60, 80, 80]]]), torch.tensor([[IGNORED, 1]]))
    boxes = torch.tensor([[[0.0, 0, 100, 100], [10, 10, 20, 20], [60, 60, 80, 81], [95, 95, 200, 200]]])
    matches = matching.match(boxes, targets, 0.5, 0.5, best_is_positive=True)
    assert matches.positive[0].tolist() == [False, False, True, False]
    assert matches.negative[0].tolist() == [False, False, False, True]


@pytest.mark.parametrize(
    "have, expected", [((50, 900), (16, 48)), ((3, 900), (3, 61)), ((50, 10), (16, 10)), ((0, 0), (0, 0))]
)
def test_sampling_fills_up_with_negatives(have, expected):
    places = torch.arange(1000)[None]
    matches = matching.Matches(places, places < have[0], places >= 1000 - have[1])
    chosen, sampled = matching.sample(matches, 64, 0.25)
    assert (sampled.positive.sum(), sampled.negative.sum()) == expected
    assert len(chosen.unique()) == 64
    assert matches.positive[0, chosen[sampled.positive]].all() and matches.negative[0, chosen[sampled.negative]].all()


@pytest.mark.parametrize("method", [suppression.one_by_one, suppression.in_tiles])
@pytest.mark.parametrize("wanted", [50, 900])
def test_the_proposals_nms_is_torchvisions_and_stops_early(method, wanted, monkeypatch):
    monkeypatch.setattr(suppression, "TILE", 64)
    torch.manual_seed(0)
    boxes, levels = random_boxes(2, 900, spread=25, sides=(30, 50)), torch.randint(2, (2, 900))
    boxes[0, :40] = torch.tensor([0.0, 0, 10, 10]) + torch.arange(40)[:, None] * torch.tensor([1, 0, 1, 0])  # a chain
    levels[0, :40], usable = 0, torch.rand(2, 900) < 0.95
    kept = method(boxes, usable, levels, wanted)
    assert (kept.shape[1] < 900) == (wanted < 900)
    for image in range(2):
        places = usable[image].nonzero()[:, 0]
        expected = places[ops.batched_nms(boxes[image, places], -places.float(), levels[image, places], 0.7)]
        assert kept[image].nonzero()[:wanted, 0].tolist() == expected[:wanted].tolist()


@pytest.mark.parametrize("v2", [False, True])
def test_rpn_on_patches_equals_the_dense_rpn_with_gradients(make_network, v2):
    rpn = make_network("fpn", torchvision_v2=v2).rpn
    maps = [torch.randn(2, 16, height, height + 2, requires_grad=True) for height in (9, 5, 3, 2, 1)]
    dense = torch.cat([rpn.outputs(rpn.convs(level)).permute(0, 2, 3, 1).reshape(2, -1, 5) for level in maps], 1)
    chosen = torch.stack([torch.randperm(dense.shape[1])[:400] for _ in range(2)])
    expected, got = dense[torch.arange(2)[:, None], chosen], rpn.outputs_at(Table.of(maps), chosen)
    torch.testing.assert_close(got, expected)
    upstream, inputs = torch.randn_like(got), [*maps, *rpn.parameters()]
    torch.testing.assert_close(
        *(torch.autograd.grad(out, inputs, upstream) for out in (got, expected)), atol=1e-4, rtol=1e-4
    )


@pytest.mark.parametrize("backbone", ["resnet50", "resnet50_paper", "rc_resnet50", "resnet18"])
def test_c4_head_equals_pooling_first_with_gradients(make_network, make_image, backbone):
    network = make_network(backbone=backbone)
    features = network.features([torch.from_numpy(make_image())])
    boxes = random_boxes(12, spread=150) - 30  # some samples fall outside the map, where biases matter
    got = network.describe(features, Regions(boxes, torch.zeros(12, dtype=torch.long)))
    pooled = ops.roi_align(features.maps[0], [boxes + 7.5], 14, 1 / 16, 2, aligned=True)
    expected = network.roi_heads.stage(pooled).mean((2, 3))
    torch.testing.assert_close(got, expected, atol=1e-4, rtol=1e-4)
    weights, upstream = [*network.roi_heads.stage.parameters(), *network.backbone.parameters()], torch.randn_like(got)
    gradients = [torch.autograd.grad(out, weights, upstream, retain_graph=True) for out in (got, expected)]
    torch.testing.assert_close(*gradients, atol=1e-3, rtol=1e-3)


def test_max_pooling_is_the_papers(make_network, make_image):
    network = make_network(pooling="max")
    features, boxes = network.features([torch.from_numpy(make_image())]), random_boxes(5, spread=60)
    expected = network.roi_heads.stage(ops.roi_pool(features.maps[0], [boxes - 0.5], 14, 1 / 16)).mean((2, 3))
    torch.testing.assert_close(network.describe(features, Regions(boxes, torch.zeros(5, dtype=torch.long))), expected)

"""Each addition against a slow, obvious version."""

import itertools
import math

import pytest
import torch
from torchvision.ops import box_iou

from detection.config import DetectorOptions
from detection.inference.pipeline import Member, detect
from detection.inference.selection import Found, voted
from detection.model import Regions

BASE = {"size": 96, "proposals": 12, "min_score": 0.1, "nms": 0.3, "refine_above": 0, "max_detections": 25}
FIFTHS = (1 / 3, 2 / 3, 1, 4 / 3, 5 / 3)
FIRST = torch.zeros(1, dtype=torch.long)


@pytest.fixture(autouse=True)
def no_gradients():
    with torch.no_grad():
        yield


@pytest.fixture(params=["c4", "fpn"])
def network(request, make_network):
    return make_network(request.param, context=True)


@pytest.fixture
def image(make_image):
    return torch.from_numpy(make_image())


def run(networks, image, **options):
    return detect([Member(network, DetectorOptions(**BASE | options), [0, 1, 2]) for network in networks], [image])[0]


def proposals(network, image):
    return list(network.propose(network.features([image]), 6000, 12).boxes)


def score_one(network, image, box, factors=(1,)):
    regions, pyramid = Regions(box[None], FIRST), [network.features([image], [factor]) for factor in factors]
    vector = torch.stack([network.describe(features, regions) for features in pyramid]).amax(0)
    scores, boxes, _ = network.predict(vector, regions, pyramid[0].extent)
    return scores[0], boxes[0]


def mean(predictions):
    return tuple(sum(column) / len(predictions) for column in zip(*predictions, strict=True))


def iou(a, b):
    return box_iou(a[None], b[None]).item()


def assert_selected(found, predictions, vote=False):
    expected = []
    for label in range(3):
        candidates = [(scores[label].item(), boxes[label]) for scores, boxes in predictions if scores[label] > 0.1]
        candidates, survivors = [(s, box) for s, box in candidates if (box[2:] - box[:2]).min() >= 0.01], []
        for score, box in sorted(candidates, key=lambda candidate: -candidate[0]):
            if all(iou(box, other) <= 0.3 for other in survivors):
                survivors.append(box)
                voters = [(s, other) for s, other in candidates if iou(box, other) >= 0.5] if vote else [(1, box)]
                expected.append((score, label, sum(s * other for s, other in voters) / sum(s for s, _ in voters)))
    scores, labels, boxes = zip(*sorted(expected, key=lambda row: -row[0])[:25], strict=True)
    assert len(scores) >= 3
    assert found.labels.tolist() == list(labels)
    assert found.scores.tolist() == pytest.approx(scores, abs=1e-4)
    torch.testing.assert_close(found.boxes, torch.stack(boxes), atol=0.02, rtol=0)


def test_baseline(network, image):
    assert_selected(run([network], image), [score_one(network, image, box) for box in proposals(network, image)])


@pytest.mark.parametrize("skipping", [False, True])
def test_refinement_and_voting(network, image, skipping, monkeypatch):
    regions = torch.stack([box + shift for box in proposals(network, image) for shift in (0, 0.1)])
    monkeypatch.setattr(network, "propose", lambda *_: Regions(regions, FIRST.expand(len(regions))))
    first = [score_one(network, image, box) for box in regions]
    above = sum(scores.max().item() for scores, _ in first) / len(first) if skipping else 0
    best_first = sorted(first, key=lambda prediction: -prediction[0].max())
    regressed = [boxes[scores.argmax()] for scores, boxes in best_first if scores.max() >= above]
    if skipping:
        distinct = []
        for box in regressed:
            distinct += [box] if all(iou(box, other) <= 0.9 for other in distinct) else []
        assert len(distinct) < len(regressed)
        regressed = [max(distinct, key=lambda other: iou(box, other)) for box in regressed]
    second = [score_one(network, image, box) for box in regressed]
    assert_selected(run([network], image, refine=True, refine_above=above), first + second, vote=True)


def test_multi_scale_maxout(network, image, monkeypatch):
    boxes = torch.tensor([[5.0, 3, 5 + 1.2 * side, 3 + side] for side in (12, 20, 26, 30, 36, 45, 60, 75, 90)])
    monkeypatch.setattr(network, "propose", lambda *_: Regions(boxes, FIRST.expand(len(boxes))))

    def nearest_two(box):
        area = (box[2:] - box[:2]).prod().item()
        return sorted(FIFTHS, key=lambda factor: abs(math.log(area * factor**2 / (224 * 96 / 600) ** 2)))[:2]

    assert len({frozenset(nearest_two(box)) for box in boxes}) == 4
    expected = [score_one(network, image, box, nearest_two(box)) for box in boxes]
    assert_selected(run([network], image, multi_scale=True, scales=FIFTHS, scale_merge="maxout"), expected)


def test_multi_scale_mean(network, image):
    factors = 0.85, 1, 1.15
    expected = [mean([score_one(network, image, box, [it]) for it in factors]) for box in proposals(network, image)]
    fpn_by_default = {} if network.architecture.arch == "fpn" else {"scales": factors, "scale_merge": "mean"}
    assert_selected(run([network], image, multi_scale=True, **fpn_by_default), expected)


def test_only_the_scales_that_some_region_selects_are_built(make_network, image, monkeypatch):
    network, built = make_network(anchor_sizes=(8,)), []
    features = network.features
    monkeypatch.setattr(network, "features", lambda images, scales: built.append(scales[0]) or features(images, scales))
    run([network], image, multi_scale=True)
    assert built == pytest.approx([1, 4 / 3, 5 / 3])


def test_flip(network, image):
    def mirror(boxes):
        return torch.tensor([128.0, 0, 128, 0]) + boxes[..., [2, 1, 0, 3]] * torch.tensor([-1, 1, -1, 1])

    expected = []
    for box in proposals(network, image):
        scores, boxes = score_one(network, image.flip(1), mirror(box))
        expected.append(mean([score_one(network, image, box), (scores, mirror(boxes))]))
    assert_selected(run([network], image, flip=True), expected)


def test_ensemble_of_different_backbones(make_network, image):
    networks = make_network("c4"), make_network("fpn", seed=1, backbone="resnet18", context=True)
    union = [box for network in networks for box in proposals(network, image)]
    assert_selected(run(networks, image), [mean([score_one(net, image, box) for net in networks]) for box in union])


@pytest.mark.parametrize("refine, multi_scale, flip", list(itertools.product([False, True], repeat=3)))
def test_one_model_twice_is_that_model_with_any_additions(network, image, refine, multi_scale, flip):
    additions = {"refine": refine, "multi_scale": multi_scale, "flip": flip}
    torch.testing.assert_close(
        run([network] * 2, image, **additions), run([network], image, **additions), atol=1e-3, rtol=0
    )


def test_a_pyramid_of_one_scale_is_the_baseline(network, image):
    torch.testing.assert_close(run([network], image, multi_scale=True, scales=(1,)), run([network], image))


def test_companions_change_nothing_and_nothing_found_is_fine(network, image, make_image):
    options = DetectorOptions(**BASE | {"refine_above": 0.05}, refine=True, multi_scale=True, flip=True)
    _, second = detect([Member(network, options, [0, 1, 2])], [torch.from_numpy(make_image(seed=1)), image])
    torch.testing.assert_close(second, run([network], image, **options.given()), atol=1e-3, rtol=0)
    nothing = run([network], image, refine=True, multi_scale=True, min_score=1, refine_above=1)
    assert nothing.boxes.shape == (0, 4)


def test_voting_keeps_boxes_inside_the_image():
    torch.manual_seed(0)
    boxes = torch.cat([600 + 20 * torch.rand(300, 2), torch.full((300, 2), 768.0)], 1)
    candidates = Found(boxes, torch.rand(300), torch.arange(300) % 30)
    assert voted(candidates, candidates, 0.65).boxes.max() == 768

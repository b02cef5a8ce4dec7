"""The same code on CUDA. Skipped without a GPU."""

import copy
import warnings

import pytest
import torch

import detection
from detection.data.loading import padded_targets
from detection.model import Targets

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")

OBJECTS = torch.tensor([[10.0, 12, 50, 60], [60, 30, 120, 90]]), torch.tensor([1, 3])


def on_gpu(make_image, count):
    targets = Targets(*(part.cuda() for part in padded_targets([OBJECTS] * count)))
    return [torch.from_numpy(make_image(seed=seed)).cuda() for seed in range(count)], targets


@pytest.mark.parametrize("arch", ["c4", "fpn"])
def test_losses_equal_the_cpus(make_network, make_image, arch):
    network = make_network(arch, context=True).train()
    network.sampling = network.sampling.changed(anchors=9999, train_proposals=6, regions=8, foreground=1)
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        got = copy.deepcopy(network).cuda()(*on_gpu(make_image, 1))
    expected = network([torch.from_numpy(make_image())], padded_targets([OBJECTS]))
    torch.testing.assert_close(got, expected, atol=1e-3, rtol=1e-3, check_device=False)


@pytest.mark.parametrize("arch", ["c4", "fpn"])
def test_waits_for_the_gpu_do_not_grow_with_the_batch(make_network, make_image, arch):
    network, waits = make_network(arch).cuda().train(), []
    for count in 2, 2, 6:
        inputs = on_gpu(make_image, count)
        with warnings.catch_warnings(record=True, action="always") as caught, torch.autocast("cuda", torch.bfloat16):
            torch.cuda.set_sync_debug_mode("warn")
            sum(network(*inputs).values()).backward()
            torch.cuda.set_sync_debug_mode("default")
        waits.append(len(caught))
    assert waits[2] == waits[1]


@pytest.mark.parametrize("precision", ["auto", "fp16"])
def test_a_detector_learns_and_scores_alike_on_the_cpu(scenes, tiny_options, tmp_path, precision):
    options = tiny_options | {"device": "cuda", "precision": precision, "steps": 500, "batch_size": 4, "lr": 3e-3}
    trained = detection.train(detection.TrainConfig(data=scenes, out=tmp_path, validate_every=99, workers=2, **options))
    assert trained.evaluation.summary["AP50"] > 0.5
    additions = {"refine": True, "multi_scale": True, "flip": True, "precision": "fp32"}
    cpu, gpu = (
        detection.evaluate(tmp_path, scenes, device=name, **additions).summary["AP"] for name in ("cpu", "cuda")
    )
    assert gpu == pytest.approx(cpu, abs=0.03)

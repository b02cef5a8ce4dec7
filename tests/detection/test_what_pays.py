import logging

import pytest

import detection
from detection.evaluation.additions import tell_what_pays

PAPER = {"nms": 0.5, "refine_nms": 0.3, "vote_iou": None}
PARTS = {
    "+ NMS at 0.3": {"nms": 0.3},
    "+ second pass": {"refine": True, "vote_iou": 1},
    "+ box voting": {"refine": True},
}


@pytest.mark.parametrize("off", [None, 1])
def test_an_ablation_takes_refinement_apart(trained_detector, scenes, off):
    rows = detection.ablate(trained_detector[0], scenes, **PAPER | {"vote_iou": off}).rows
    scores = [detection.evaluate(trained_detector[0], scenes, **PAPER | part).summary for part in PARTS.values()]
    assert [(row.name, row.evaluation.summary) for row in rows[1:4]] == list(zip(PARTS, scores, strict=True))
    assert scores[0] != scores[1] != scores[2]
    assert rows[3].note == f"AP {100 * (scores[2]['AP'] - scores[1]['AP']):+.1f}, within the noise"


def test_a_long_run_tries_each_addition_and_a_short_one_says_how_to(trained_detector, scenes, caplog):
    out, trained = trained_detector
    detector, config = detection.Detector.load(out), detection.TrainConfig(data=scenes, out=out, mirror=False)
    with caplog.at_level(logging.INFO, "resight"):
        tell_what_pays(detector, trained.evaluation, config, training_seconds=0.1)
        tell_what_pays(detector, trained.evaluation, config, training_seconds=3600)
    hint, multi_scale, refine = caplog.messages
    gained = detection.evaluate(out, scenes, refine=True).summary["AP"] - trained.evaluation.summary["AP"]
    assert f"--ablate --model {out}" in hint and multi_scale.startswith("With --multi-scale: AP")
    assert refine.startswith(f"With --refine: AP {100 * gained:+.1f},")

import shlex

import pytest

import classification
import detection
from benchmarks import claims
from resight.errors import UserError
from resight.options import cli


class Planned(Exception):
    """All of a claim's trainings are known."""


def trainings(monkeypatch, **options):
    """The options of each training, by run name, as its command would read them."""
    configs = {}

    def resight(command, *arguments, threads=None):
        name, *words = [*shlex.split(command), *map(str, arguments)]
        if not name.startswith("train-"):
            raise Planned
        task = classification if name == "train-cls" else detection
        cli.run(lambda config: configs.update({config.out.name: config}), task.TrainConfig, words)

    monkeypatch.setattr(claims, "_resight", resight)
    monkeypatch.setattr(cli, "keep_freed_memory", lambda: None)
    monkeypatch.setattr(cli, "_show_log", lambda: None)
    with pytest.raises(Planned):
        claims.claims(claims.Config(**{"cifar": "my cifar", "voc": "my voc", "out": "my runs"} | options))
    return configs


@pytest.mark.parametrize("scale", ["small", "paper"])
@pytest.mark.parametrize(
    ("claim", "runs", "varied"),
    [
        ("degradation", 4, {"backbone"}),
        ("rc", 9, {"backbone", "backbone_options", "seed"}),
        ("pretraining", 6, {"weights", "seed"}),
        ("table9", 6, {"context", "seed"}),
    ],
)
def test_the_compared_runs_differ_only_in_what_is_claimed(monkeypatch, scale, claim, runs, varied):
    configs = trainings(monkeypatch, claim=claim, scale=scale)
    configs.pop("classifier", None)
    first, *others = configs.values()
    assert len(configs) == runs + 3 * ((claim, scale) == ("rc", "paper"))
    assert {name for other in others for name, value in other if value != getattr(first, name)} == varied | {"out"}


def test_the_detector_starts_from_the_classifier_and_length_shortens_both(monkeypatch):
    configs = trainings(monkeypatch, claim="pretraining", length=0.2)
    classifier, detector = configs["classifier"], configs["pretrained-0"]
    assert (detector.weights, detector.backbone_options) == (str(classifier.out), classifier.backbone_options)
    assert (classifier.steps, detector.steps) == (391, 120)


def test_missing_data_is_named_before_anything_trains(monkeypatch):
    with pytest.raises(UserError, match="--voc is required"):
        trainings(monkeypatch, claim="pretraining", voc=None)


def test_rc_at_the_papers_scale_has_the_papers_schedule_and_otherwise_15_epochs(monkeypatch):
    paper, small = (trainings(monkeypatch, claim="rc", scale=scale) for scale in ("paper", "small"))
    for config in paper.values():
        assert (config.schedule, config.gamma, config.decay_epochs, config.warmup) == ("exponential", 0.1, 30, 0)
        assert config.steps == 120 * 391 and "width" not in config.backbone_options
    assert small["rc_joined-2"].steps == 15 * 391
    assert small["rc_joined-2"].backbone_options == {"rc_bn": "joined", "width": 0.125}


def test_context_is_compared_seed_by_seed_and_all_depths_warm_up(monkeypatch):
    configs = trainings(monkeypatch, claim="table9")
    assert [(configs[f"baseline-{n}"].seed, configs[f"context-{n}"].seed) for n in range(3)] == [(0, 0), (1, 1), (2, 2)]
    assert {config.warmup for config in trainings(monkeypatch, claim="degradation").values()} == {0.15}


@pytest.mark.parametrize(
    ("changed", "verdict"),
    [
        ([0.51, 0.62, 0.73], "+2.00 ± 2.48: not resolved"),
        ([0.52, 0.621, 0.722], "+2.10 ± 0.25: gains"),
        ([0.48, 0.579, 0.678], "-2.10 ± 0.25: loses"),
    ],
)
def test_a_gain_counts_only_beyond_its_interval(changed, verdict):
    assert claims.paired_gain([0.5, 0.6, 0.7], changed) == verdict

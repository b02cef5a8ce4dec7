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
        ("degradation", 5, {"backbone", "warmup"}),
        ("rc", 9, {"backbone", "seed"}),
        ("pretraining", 6, {"weights", "seed"}),
        ("table9", 2, {"context", "seed"}),
    ],
)
def test_the_compared_runs_differ_only_in_what_is_claimed(monkeypatch, scale, claim, runs, varied):
    configs = trainings(monkeypatch, claim=claim, scale=scale)
    configs.pop("classifier", None)
    first, *others = configs.values()
    assert len(configs) == runs
    assert {name for other in others for name, value in other if value != getattr(first, name)} == varied | {"out"}


def test_the_detector_starts_from_the_classifier_and_length_shortens_both(monkeypatch):
    configs = trainings(monkeypatch, claim="pretraining", length=0.2)
    classifier, detector = configs["classifier"], configs["pretrained-0"]
    assert (detector.weights, detector.backbone_options) == (str(classifier.out), classifier.backbone_options)
    assert (classifier.steps, detector.steps) == (391, 120)


def test_missing_data_is_named_before_anything_trains(monkeypatch):
    with pytest.raises(UserError, match="--voc is required"):
        trainings(monkeypatch, claim="pretraining", voc=None)

import json
import shlex
from pathlib import Path

import pytest

import classification
import detection
from benchmarks import claims, trials
from resight.errors import UserError
from resight.options import cli


def trainings(monkeypatch, **options):
    """The options of each training, by run name, as its command would read them."""
    configs = {}

    def train(commands, out, jobs):
        for run, command in commands.items():
            name, *words = [*shlex.split(command), "--out", str(out / run)]
            task = classification if name == "train-cls" else detection
            cli.run(lambda config: configs.update({config.out.name: config}), task.TrainConfig, words)

    monkeypatch.setattr(trials, "train", train)
    monkeypatch.setattr(trials, "resight", lambda *_: None)
    monkeypatch.setattr(cli, "keep_freed_memory", lambda: None)
    monkeypatch.setattr(cli, "_show_log", lambda: None)
    config = claims.Config(**{"cifar": "my cifar", "voc": "my voc", "out": "my runs"} | options)
    claims.CLAIMS[config.claim].test(config)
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
    configs = trainings(monkeypatch, claim="pretraining", length=0.2, pick=["*-1"])
    classifier, detector = configs["classifier"], configs["pretrained-1"]
    assert (detector.weights, detector.backbone_options) == (str(classifier.out), classifier.backbone_options)
    assert (classifier.steps, detector.steps) == (391, 120)


def test_missing_data_is_named_before_anything_trains(monkeypatch):
    with pytest.raises(UserError, match="--voc or --boxes is required"):
        trainings(monkeypatch, claim="pretraining", voc=None)


def test_rc_at_the_papers_scale_has_the_papers_schedule_and_otherwise_15_epochs(monkeypatch):
    paper, small = (trainings(monkeypatch, claim="rc", scale=scale) for scale in ("paper", "small"))
    for config in paper.values():
        assert (config.schedule, config.gamma, config.decay_epochs, config.warmup) == ("exponential", 0.1, 30, 0)
        assert config.steps == 120 * 391 and "width" not in config.backbone_options
    assert small["rc_joined-2"].steps == 15 * 391
    assert small["rc_joined-2"].backbone_options == {"rc_bn": "joined", "width": 0.125}


def test_a_shortened_rc_still_lowers_its_rate(monkeypatch):
    (config,) = trainings(monkeypatch, claim="rc", scale="paper", length=0.1, width=0.5, pick=["rc-1"]).values()
    assert (config.steps, config.schedule, config.seed) == (12 * 391, "linear", 1)
    assert config.backbone_options == {"width": 0.5}


def test_context_is_compared_seed_by_seed_on_any_data(monkeypatch):
    configs = trainings(monkeypatch, claim="context", boxes="my boxes", flags="--size 96")
    assert [(configs[f"baseline-{n}"].seed, configs[f"context-{n}"].seed) for n in range(3)] == [(0, 0), (1, 1), (2, 2)]
    assert {(it.data, it.val_split, it.size) for it in configs.values()} == {((Path("my boxes"),), None, 96)}


@pytest.mark.parametrize("length", [0.1, 1])
def test_all_depths_warm_up_for_400_steps(monkeypatch, length):
    configs = trainings(monkeypatch, claim="degradation", scale="paper", length=length)
    assert [round(config.warmup * config.steps) for config in configs.values()] == [400] * 4


def test_only_runs_without_a_record_of_their_command_are_started(monkeypatch, tmp_path):
    started = []
    monkeypatch.setattr(trials, "resight", lambda command, *_, threads: started.append(command))
    monkeypatch.setattr(trials.Run, "read", lambda folder: trials.Run(folder, {}, [{"epoch": 1}]))
    trials.train({"a": "first", "b": "second"}, tmp_path, 1)
    trials.train({"a": "first", "b": "longer", "c": "third"}, tmp_path, 1)
    assert started == ["first", "second", "longer", "third"]


@pytest.mark.parametrize(
    ("changed", "verdict"),
    [
        ([0.51, 0.62, 0.73], "+2.00 ± 2.48: not resolved"),
        ([0.52, 0.621, 0.722], "+2.10 ± 0.25: higher"),
        ([0.48, 0.579, 0.678], "-2.10 ± 0.25: lower"),
        ([None, 0.62, 0.721], "+2.05 ± 0.64: higher"),
        ([None, None, 0.9], "+20.00: not resolved"),
    ],
)
def test_the_table_pairs_the_records_by_seed_and_counts_a_gain_only_beyond_its_interval(tmp_path, changed, verdict):
    for variant, values in {"baseline": [0.5, 0.6, 0.7], "rc": changed}.items():
        for seed, value in enumerate(values):
            (tmp_path / f"{variant}-{seed}.json").write_text(json.dumps({"epoch": 15, "scores": {"top1": value}}))
    baseline, rc = claims.table(claims.CLAIMS["rc"], trials.records(tmp_path))
    assert (baseline, rc[-1]) == (("baseline", 3, "15", "top1", "60.00 ± 10.00", ""), verdict)

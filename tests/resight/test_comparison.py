import json
import logging
import shutil
from pathlib import Path

import numpy as np
import pytest
import yaml
from resight_tools.compare import main
from scipy import stats

from resight.errors import UserError
from resight.report.comparison import compare
from resight.report.scorecard import Resamples, Scorecard

RELEASES = Path(__file__).parents[1] / "releases"


def write_run(folder, scores, key="val_top1", **options):
    """A run of two epochs, with a validation score for each that it got through."""
    folder.mkdir()
    (folder / "config.yaml").write_text(
        yaml.safe_dump({"format_version": 3, "out": str(folder), "backbone": "a", "epochs": 2} | options)
    )
    lines = [
        {"step": epoch, "epoch": epoch, "seconds": epoch} | values
        for epoch, score in enumerate(scores, 1)
        for values in ({"loss": 1 / epoch}, {key: score})
    ]
    (folder / "metrics.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))
    return folder


def test_seeds_are_averaged_over_final_scores_and_every_run_is_shown(tmp_path, capsys):
    runs = [write_run(tmp_path / f"a{seed}", [0.95, score], seed=seed) for seed, score in enumerate([0.7, 0.8, 0.9])]
    other = write_run(tmp_path / "b", [0.1, 0.5], backbone="b")
    stopped = write_run(tmp_path / "a3", [0.1], seed=3)
    compared = compare([*runs, runs[0], other, stopped])
    compared.print()
    printed = " ".join(capsys.readouterr().out.split())
    assert "backbone a 3 80.00 ± 10.00" in printed and "a2 90.00" in printed
    assert "backbone b 1 50.00" in printed and "a3 (unfinished) 1 –" in printed
    curve = compared.experiments[0].curve("val_top1", 100)
    assert curve.y == pytest.approx([95, 80]) and curve.spread == pytest.approx([0, 10])


def test_detector_runs_are_plotted_and_names_stay_text(tmp_path):
    name = r"$\nonsense{$"
    runs = [
        write_run(tmp_path / "a", [None, 0.4], "val_AP", backbone=name),
        write_run(tmp_path / "b", [0, 1], "val_AP"),
    ]
    compare(runs).plot(tmp_path / "curves.svg")
    plotted = (tmp_path / "curves.svg").read_text()
    assert name in plotted and "Validation AP" in plotted and "Training error" not in plotted


def test_mistakes_are_explained(tmp_path):
    with pytest.raises(UserError, match="not a run"):
        compare([tmp_path])
    with pytest.raises(UserError, match=r"\.png"):
        compare([write_run(tmp_path / "a", [0, 1])]).plot(tmp_path / "a/metrics.jsonl")
    with pytest.raises(UserError, match="nothing to plot"):
        compare([write_run(tmp_path / "b", [])]).plot(tmp_path / "curves.png")


def test_other_folders_among_the_runs_are_left_out_but_a_mistyped_one_is_not(tmp_path, caplog):
    run = write_run(tmp_path / "a", [0, 1])
    (tmp_path / "evaluation").mkdir()
    assert len(compare([tmp_path / "evaluation", run]).experiments) == 1
    assert "evaluation: not a run" in caplog.text
    with pytest.raises(UserError, match="not a run"):
        compare([run, tmp_path / "typo"])


def write_classifier(folder, right, contents=None, order=slice(None), **options):
    """A finished run that got these images right. The even ones are cats."""
    images = np.arange(len(right))
    contents, labels, right = (images if contents is None else contents)[order], images[order] % 2, right[order]
    write_run(folder, [0, right.mean()], **{"backbone": folder.name} | options)
    resamples = Resamples.of(contents, ["<cat>", "dog"], images, labels)
    Scorecard.of_examples("top1", resamples, ["<cat>", "dog"], images, labels, right).write(folder / "scorecard.npz")
    return folder


@pytest.fixture
def command(monkeypatch, capsys):
    monkeypatch.setattr(logging.getLogger("resight"), "handlers", [])

    def run(*arguments):
        main(list(map(str, arguments)))
        return " ".join(capsys.readouterr().out.split())

    return run


def test_the_interval_is_scipys_paired_bootstrap_in_whatever_order_the_images_come(tmp_path):
    rng = np.random.default_rng(0)
    first = rng.random(2000) < 0.8
    second = np.where(rng.random(2000) < 0.1, rng.random(2000) < 0.6, first)
    runs = (
        write_classifier(tmp_path / "a", first),
        write_classifier(tmp_path / "b", second, order=rng.permutation(2000)),
    )
    (pairing,) = compare(runs).pairings
    reference = stats.bootstrap(
        (second, first),
        lambda b, a, axis: b.mean(axis) - a.mean(axis),
        paired=True,
        method="percentile",
        n_resamples=3000,
        rng=rng,
    ).confidence_interval
    assert pairing.difference.value == pytest.approx(second.mean() - first.mean())
    # Unpaired, each end would lie 0.015 further out, and take in 0.
    assert pairing.difference[1:3] == pytest.approx(reference, abs=0.0015) and pairing.difference.beyond_noise


def test_real_differences_are_told_from_noise_overall_and_by_class(tmp_path, command):
    best = np.arange(200) >= 20
    near, without_cats = (
        np.roll(best, 5) & (np.arange(200) != 100),
        best & ((np.arange(200) % 2 == 1) | (np.arange(200) > 100)),
    )
    runs = [
        write_classifier(tmp_path / name, right) for name, right in zip("abc", [near, best, without_cats], strict=True)
    ]
    printed = command(*runs, "--out", tmp_path / "page.html", "--json", tmp_path / "all.json")
    assert "A against B: top1 -0.50, within the noise" in printed and "C against B: top1 -20.50, more than" in printed
    assert "<cat> 89.0 90.0 * 49.0 dog 90.0 90.0 90.0" in printed and "backbone a b c" in printed
    page, saved = (tmp_path / "page.html").read_text(), json.loads((tmp_path / "all.json").read_text())
    assert "&lt;cat&gt;" in page and "within the noise" in page and "Validation top1" in page
    assert [(it["of"], it["beyond_noise"]) for it in saved["differences"]] == [("A", False), ("C", True)]


def test_other_images_are_not_paired_and_a_handful_decide_nothing(tmp_path, command):
    right = np.arange(50) > 5
    runs = write_classifier(tmp_path / "a", right), write_classifier(tmp_path / "b", ~right, np.arange(1, 51))
    assert compare(runs).pairings == [] and "different images or labels" in command(*runs)
    seed = write_classifier(tmp_path / "a1", right, np.arange(1, 51), backbone="a", seed=1)
    assert compare([*runs, seed]).pairings == [] and "the runs of A were validated on different" in command(*runs, seed)
    few = write_classifier(tmp_path / "c", np.ones(3, bool)), write_classifier(tmp_path / "d", np.zeros(3, bool))
    assert "too few" in command(*few) and not compare(few).pairings[0].difference.beyond_noise


def test_one_command_on_changed_data_is_not_averaged_as_two_seeds(tmp_path):
    runs = [write_run(tmp_path / name, [0, 1]) for name in "abc"]
    for run, content in zip(runs, "xxy", strict=True):
        (run / "fingerprints.msgpack").write_text(content)
    assert [len(each.runs) for each in compare(runs).experiments] == [2, 1]


def test_a_card_of_other_weights_is_not_used_and_a_damaged_one_is_named(tmp_path):
    runs = write_classifier(tmp_path / "a", np.arange(50) > 5), write_classifier(tmp_path / "b", np.arange(50) > 9)
    shutil.copy(runs[0] / "scorecard.npz", runs[1])
    assert compare(runs).pairings == []
    (runs[1] / "scorecard.npz").write_bytes((runs[0] / "scorecard.npz").read_bytes()[:500])
    with pytest.raises(UserError, match=r"scorecard\.npz: damaged"):
        compare(runs)


@pytest.mark.parametrize(("kind", "data", "metric"), [("fpn", "boxes", "AP"), ("classifier", "classes", "top1")])
def test_earlier_releases_runs_compare_and_are_paired_once_scored_again(tmp_path, command, caplog, kind, data, metric):
    caplog.set_level("INFO", "resight")
    runs = [shutil.copytree(RELEASES / release / kind, tmp_path / release) for release in ("0.1.0", "0.3.0")]
    assert command(*runs).count("(unfinished)") == 2
    for run, score in zip(runs, (0.25, 0.5), strict=True):
        with (run / "metrics.jsonl").open("a") as history:
            print(json.dumps({"step": 12, "epoch": 3, "seconds": 1, f"val_{metric}": score}), file=history)
        with (run / "config.yaml").open("a") as options:
            print(f"note: {run.name}", file=options)
    printed = command(*runs, "--json", tmp_path / "saved.json")
    assert "1 25.00" in printed and "1 50.00" in printed and "were saved with A, B. Give --data" in printed
    assert json.loads((tmp_path / "saved.json").read_text())["experiments"][0]["million_parameters"] > 0
    command(*runs, "--data", RELEASES / "data" / data, "--device", "cpu", "--json", tmp_path / "again.json")
    again = json.loads((tmp_path / "again.json").read_text())
    assert [it["metric"] for it in again["differences"]] == [metric] and again["caveats"] == []
    assert "results.json" not in caplog.text
    assert all(it["milliseconds_per_image"] > 0 and it["per_class"] for it in again["experiments"])

import json

import pytest
import yaml

from resight.errors import UserError
from resight.report.comparison import compare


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

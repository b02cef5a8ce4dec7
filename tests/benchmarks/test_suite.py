import json

from benchmarks.suite_report import write_report


def test_the_table_averages_seeds_and_gives_a_mean_only_of_all_sets(tmp_path):
    runs = {"chess_6_0_fast": 70, "chess_6_1_fast": 72, "steel_6_0_fast": 41, "voc2007_6_0_fast": 20}
    for name, score in (runs | {"chess_6_0_0.3.0": 60}).items():
        (tmp_path / name).mkdir()
        figures = {"AP": score, "seen": 1200, "ms": 20, "MB": 9, "around": 15}
        (tmp_path / name / "result.json").write_text(json.dumps(figures))
    *_, old, fast = write_report(tmp_path).splitlines()
    assert fast == "| fast | 6 | 71.0 | 41.0 | 20.0 | 56.0 | 44.0 | 1,200 | 20 | 9 | 15 |"
    assert old == "| 0.3.0 | 6 | 60.0 |" + "  |" * 8
    assert (tmp_path / "suite.png").read_bytes().startswith(b"\x89PNG")

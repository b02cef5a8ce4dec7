import html
import re

import numpy as np

from classification.data import Split
from classification.evaluation import Evaluation
from classification.report import write_report
from resight.errors import Problem

NAMES = ("<script>", "$x$", "猫", "قطة")


def page_of(folder, labels, guesses, confidences, problems=()):
    files, pixels = np.array([f"<{i}>.png" for i in range(len(labels))]), np.zeros((len(labels), 8, 8, 3), np.uint8)
    split = Split("val", folder, NAMES, files, np.array(labels), pixels)
    evaluation = Evaluation(split, np.c_[guesses], np.c_[confidences], np.ones(len(labels)), list(problems))
    write_report(folder / "report.html", evaluation, [{"step": 1, "epoch": 1, "seconds": 1, "val_top1": 0.4}])
    source = (folder / "report.html").read_text(encoding="utf-8")
    return source, "|".join(html.unescape(text.strip()) for text in re.split("<[^>]*>", source) if text.strip())


def test_scores_mistakes_and_unreadable_images(tmp_path):
    problems = [Problem("<4>.png", "<4>.png: truncated")]
    source, text = page_of(tmp_path, [0, 0, 1, 2, 2], [0, 1, 1, 3, -1], [0.9, 0.6, 0.7, 0.8, 0], problems)
    assert "<script" not in source and source.count("data:image/jpeg") == 2
    assert "|top1|40.0|" in text and "|Validation score, %|" in text
    assert "|猫|0.0|2|0|–|<script>|50.0|2|1|100.0|$x$|100.0|1|2|50.0|قطة|–|0|1|0.0|" in text
    assert "|قطة 80%|labelled 猫\n<3>.png|$x$ 60%|labelled <script>\n<1>.png|" in text
    assert "|<4>.png|truncated" in text


def test_a_perfect_classifier_has_no_worst_images(tmp_path):
    _, text = page_of(tmp_path, [1], [1], [1.0])
    assert "|top1|100.0|" in text and "Worst images" not in text

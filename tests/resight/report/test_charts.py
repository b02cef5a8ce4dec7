import numpy as np
import pytest

from resight.report.charts import Axis, Line, confusion_matrix, histogram, line_chart


@pytest.mark.parametrize(("low", "high"), [(0, 0), (0, 1), (0.2, 3e5), (1e-7, 3e-5), (-1.3, 2.2), (-4, -1)])
def test_an_axis_covers_its_values_with_a_few_ticks(low, high):
    axis = Axis.covering("", low, high)
    assert 3 <= len(axis.ticks) <= 8
    assert all(0 <= place <= 100 for place in axis.place([low, high]))


def test_a_chart_plots_only_finite_points_with_y_upwards():
    chart = line_chart("", "", [Line("a", [0, 5, 10], [0, None, 1]), Line("b", [1], [np.inf])])
    assert [chart.points(line) for line in chart.lines] == [[(0, 100), (100, 0)]]
    assert line_chart("", "", [Line("a", [], [])]) is None


@pytest.mark.parametrize("values", [[32], [1, 2, 4], [0.01, 3, 5000]])
def test_a_histogram_counts_every_value(values):
    chart = histogram("", np.array(values))
    assert sum(chart.counts) == len(values) and chart.edges[0] <= min(values) <= max(values) < chart.edges[-1]


def test_a_matrix_of_many_classes_keeps_the_confused_ones_and_every_count():
    true, predicted = np.r_[np.arange(100), 98, 98, 99], np.r_[np.arange(100), 97, 97, 100]
    matrix = confusion_matrix([str(label) for label in range(100)], true, predicted, background=True)
    assert matrix.names[-5:] == ["97", "98", "99", "76 more", "background"]
    assert matrix.counts[-4][-5] == 2 and matrix.counts[-3][-1] == 1 and np.sum(matrix.counts) == len(true)

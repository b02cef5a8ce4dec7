import itertools

import numpy as np
import pytest

from resight.drawing import colour_of, draw_boxes, draw_caption


def blank(height=200, width=300):
    return np.zeros((height, width, 3), np.uint8)


def test_a_box_is_drawn_where_it_is_on_a_copy():
    image = blank()
    drawn = draw_boxes(image, np.array([[50, 60, 150, 120]]), [""], ["cat"])
    rows, columns = np.nonzero(drawn.any(2))
    assert (columns.min(), rows.min(), columns.max(), rows.max()) == (50, 60, 150, 120)
    assert tuple(drawn[60, 100]) == colour_of("cat")
    assert not drawn[62:118, 52:148].any() and not image.any()


def test_the_first_class_indices_get_clearly_different_colours():
    colours = np.array([colour_of(index) for index in range(10)])
    assert min(np.abs(a - b).sum() for a, b in itertools.combinations(colours, 2)) > 60
    assert colour_of(np.int64(3)) == colour_of(3)


@pytest.mark.parametrize("letters", ["éè", "αβ", "жф", "قط"])
def test_letters_of_other_scripts_are_not_all_one_placeholder(letters):
    first, second = (draw_boxes(blank(), np.array([[50, 60, 150, 120]]), [letter], [0]) for letter in letters)
    assert (first != second).any()


@pytest.mark.parametrize("size", [(1, 1), (8, 900), (900, 8)])
@pytest.mark.parametrize("caption", ["猫", "a\udcff\nb", "long " * 100, " "])
def test_any_caption_fits_any_image(size, caption):
    drawn = draw_boxes(blank(*size), np.array([[-5, -5, 2000, 2000], [7, 7, 8, 8]]), [caption] * 2, [0, 1])
    assert drawn.shape == (*size, 3) and drawn.any()


def test_nothing_to_draw():
    assert not draw_boxes(blank(), np.empty((0, 4)), [], []).any()
    assert not draw_caption(blank(), []).any()


def test_only_a_tiny_image_grows_for_its_caption():
    assert draw_caption(blank(), ["cat 93%"]).shape == (200, 300, 3)
    grown = draw_caption(blank(32, 32), ["aeroplane 93%"])
    assert grown.shape[0] == grown.shape[1] > 64 and grown.max() > 200


def test_captions_hide_little_of_any_box_in_a_crowd():
    corners = np.random.default_rng(0).integers(0, 440, (80, 2))
    boxes, image = np.hstack([corners, corners + 36]), blank(480, 480)
    captioned, bare = (draw_boxes(image, boxes, [text] * 80, [0] * 80) for text in ("platelet 0.93", ""))
    covered = (captioned != bare).any(2)
    assert covered.sum() > 5000 and max(covered[y1:y2, x1:x2].mean() for x1, y1, x2, y2 in boxes) < 0.17

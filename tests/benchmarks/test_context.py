import numpy as np
from resight_tools.scenes import write_coco

from benchmarks.context import own_and_average


def test_the_average_context_differs_from_an_images_own_unless_it_is_the_only_image(trained_detector, scenes, tmp_path):
    write_coco(tmp_path, "val", 1, np.random.default_rng(0), size=(96, 128), count=3, radii=(14, 26))
    for data, same in (tmp_path, True), (scenes, False):
        own, average, contexts = own_and_average(trained_detector[0], data, "val")
        assert len(own.predictions) and len(contexts) == len(own.truth)
        assert np.array_equal(own.predictions.scores, average.predictions.scores) == same

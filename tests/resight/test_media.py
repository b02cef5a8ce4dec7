from resight.data.images import find_images, write_image
from resight.prediction.media import Annotator, annotate


def test_every_image_gets_its_own_copy_and_hidden_videos_are_passed_over(tmp_path, make_image):
    for name in ("a.jpg", "a.png", "a.2.jpg", "clips.mp4/b.jpg", ".Trash/c.jpg"):
        write_image(tmp_path / "in" / name, make_image())
    (tmp_path / "in/.Trash/old.mp4").touch()
    annotator = Annotator(lambda images: [{} for _ in images], lambda image, _: image)
    assert annotate(annotator, [tmp_path / "in"], tmp_path / "out") == []
    assert len(find_images(tmp_path / "out")) == 4

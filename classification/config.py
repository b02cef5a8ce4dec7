"""The options of classification. Importing them does not import torch."""

from pathlib import Path
from typing import Annotated, ClassVar, Literal, Self

from pydantic import BeforeValidator, Field, NonNegativeFloat, NonNegativeInt, PositiveInt, model_validator

from resight.options import DeviceOptions, Fraction, LoopOptions, Needs, Options
from resight.options.reading import LabelOptions
from resight.options.training import TransformOptions

Share = Annotated[float, Field(gt=0, le=1)]


class DataOptions(LabelOptions):
    """Data"""

    data: Path
    """Class folders or a CSV of labels, split or not, or their .zip; ImageNet; Tiny ImageNet; or CIFAR's own files."""
    train_split: str | None = None
    """The split to train on."""
    val_split: str | None = None
    """The split to validate on. By default val, else test, else held-out: a fifth of each class's training images."""
    keep_copies: bool = False
    """Also train on files that are copies of validation images, as published results on some data sets do."""
    download: Literal["cifar10", "cifar100"] | None = None
    """Download this data set into --data, unless it is there."""
    size: PositiveInt = 224
    """Image size: the side of the square that the network sees."""
    crop_fraction: Share = 0.875
    """Centre crop ratio (crop_pct): the share of an image's short side that this square covers in testing."""
    pixel_mean: bool = False
    """Subtract the mean training image, rather than the mean colour."""


class AugmentationOptions(TransformOptions):
    """Augmentation"""

    crop: Literal["shift", "scale", "area"] = "area"
    """shift is a padded random crop (CIFAR), scale adds scale jitter (ResNet), area is RandomResizedCrop."""
    pad: Annotated[NonNegativeInt, Needs("crop", "shift")] = 0
    """Pixels of padding on each side."""
    short_sides: Annotated[tuple[PositiveInt, PositiveInt], Needs("crop", "scale")] = (256, 480)
    """The least and the greatest short side."""
    min_area: Annotated[Share, Needs("crop", "area")] = 0.08
    """The least share of the image that a box covers."""
    flip: bool = True
    """Random horizontal flip of half of the images. On unless some classes are each other's mirror images."""
    colour_noise: NonNegativeFloat = 0
    """Standard deviation of AlexNet's PCA lighting noise, which is 0.1 in the papers."""
    mixup: NonNegativeFloat = 0
    """Mixup's alpha: blend pairs of images, in shares drawn from Beta(X, X)."""
    cutmix: NonNegativeFloat = 0
    """CutMix's alpha: paste a box of one image into another. With --mixup, each batch gets one of the two."""


class LossOptions(Options):
    """Loss"""

    label_smoothing: Fraction = 0
    """Share of the target that is spread evenly over all classes."""
    auxiliary_weight: NonNegativeFloat = 0.4
    """Weight of the loss of Inception's auxiliary classifier."""


class TrainConfig(DataOptions, AugmentationOptions, LossOptions, LoopOptions):
    """All that `train` takes. What is not set is fitted to the data and the device."""

    task: ClassVar[str] = "classification"


class ViewOptions(Options):
    """Testing a classifier"""

    crops: Annotated[Literal[1, 10, 12, 144], BeforeValidator(lambda count: int(str(count)))] = 1
    """Test-time augmentation (TTA) over this many crops: 10 as in the ResNet paper, 12 or 144 as in Inception's."""
    dense_sizes: tuple[PositiveInt, ...] = ()
    """Instead of crops, average over the whole image and its mirror at these short sides: 224 256 384 480 640."""

    @model_validator(mode="after")
    def _crops_or_dense(self) -> Self:
        if self.crops > 1 and self.dense_sizes:
            raise ValueError("Give only one of --crops and --dense-sizes.")
        return self


class ClassifierOptions(ViewOptions, DeviceOptions):
    """All that `Classifier.load` takes."""

"""The options of detection. Unless noted, a field's own default is the paper's; a preset fits them to a run."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from resight.options import DeviceOptions, Fraction, LoopOptions, Needs, Options
from resight.options.reading import ReadingOptions
from resight.options.training import TransformOptions

Sizes = Annotated[tuple[PositiveFloat, ...], Field(min_length=1)]
Metric = Literal["coco", "voc07", "voc12", "ilsvrc-det"]
Scorer = Literal["hotcoco", "pycocotools"]
FPN_ONLY = Needs("arch", "fpn")
PAPER_VOTING_IOU = 0.5
MOBILENET = "timm/mobilenetv3_large_100.ra_in1k"


def _ascending(ious: tuple[float, float]) -> tuple[float, float]:
    if ious[0] > ious[1]:
        raise ValueError("the lower IoU comes first")
    return ious


IouBounds = Annotated[tuple[Fraction, Fraction], AfterValidator(_ascending)]


class NetworkOptions(Options):
    """The network"""

    arch: Literal["c4", "fpn"] = "c4"
    """c4 runs the backbone's last stage on each region, as in the paper; fpn pools from a feature pyramid."""
    context: bool = False
    """Global context: join the whole image's features to every region's."""
    anchor_sizes: Sizes = (128, 256, 512)
    """Anchor scales, in resized pixels. An FPN deals them out to its levels, the same number to each."""
    anchor_ratios: Sizes = (0.5, 1, 2)
    """Anchor aspect ratios, as height over width."""
    rpn_width: PositiveInt | None = None
    """Channels of the RPN's convolution; by default those of its input."""
    pooling: Literal["align", "max"] = "align"
    """RoIAlign, or for c4 the paper's RoI max pooling."""
    pool_size: PositiveInt | None = None
    """RoI output size; by default 7 at the stride of the head's output, so 14 for c4."""
    pool_samples: Annotated[PositiveInt, Needs("pooling", "align")] = 2
    """RoIAlign's sampling ratio: samples along each side of a bin."""
    pyramid: Annotated[tuple[PositiveInt, PositiveInt], FPN_ONLY] = (4, 64)
    """The finest and the coarsest stride."""
    fpn_width: Annotated[PositiveInt, FPN_ONLY] = 256
    """Channels of each level."""
    head_width: Annotated[PositiveInt, FPN_ONLY] = 1024
    """Width of the head's fully connected layers."""
    light: Annotated[bool, FPN_ONLY] = False
    """Normalise the levels instead of smoothing them with a 3×3, and give the head one layer instead of two."""
    smoothing_width: Annotated[NonNegativeInt, FPN_ONLY] = 0
    """Smooth each level with a residual block that has this many hidden channels."""
    half_weights: bool = False
    """Store the weights as float16, which halves the model file."""
    shared_boxes: bool = False
    """Class-agnostic box regression: one box for all classes, so that rare ones learn from the others."""

    @model_validator(mode="after")
    def _max_pooling_needs_c4(self) -> Self:
        if self.pooling == "max" and self.arch != "c4":
            raise ValueError("--pooling max needs --arch c4.")
        return self


class Architecture(NetworkOptions):
    """All that is needed to rebuild a network. A model file holds one."""

    backbone: str
    backbone_options: dict[str, Any] = Field(default_factory=dict)
    classes: tuple[str, ...]
    class_ids: tuple[int | str, ...]
    mean: tuple[float, float, float]
    std: tuple[float, float, float]
    frozen_bn: bool = True
    bn_eps: float | None = None
    """In place of the backbone's own."""
    box_weights: tuple[float, float, float, float] = (10, 10, 5, 5)
    torchvision_v2: bool = False
    """BN in the pyramid, two convolutions in the RPN, and four in the head before one linear layer."""
    torchvision_geometry: bool = False
    """Unaligned pooling, floor-divided anchor strides and resizing in float32, as torchvision's models were trained."""


class OutputOptions(Options):
    """From image to detections; a model file stores its own defaults for these"""

    size: PositiveInt = 600
    """Image size (min_size, imgsz): the short side that images are resized to."""
    max_size: PositiveInt | None = None
    """Limit on their long side; by default five thirds of --size, so 1000 at 600."""
    tile: PositiveInt | None = None
    """Slicing, as in SAHI: work on square tiles of this many pixels, each resized to --size. For small objects."""
    tile_overlap: Annotated[float, Field(ge=0, le=0.9)] = 0.2
    """Share of a tile that the next one repeats."""
    candidates: PositiveInt = 6000
    """Pre-NMS top-n: the best anchors of each level that enter the RPN's NMS."""
    proposals: PositiveInt = 300
    """Post-NMS top-n: the RPN's proposals for each image."""
    min_score: Fraction = 0.05
    """Score threshold: the lowest that takes part in NMS, voting and scoring."""
    nms: Fraction = 0.5
    """NMS IoU threshold, above which the weaker of two detections of a class goes. The paper's is 0.3."""
    vote_iou: Annotated[float, Field(gt=0, le=1)] | None = None
    """Box voting: each box becomes the mean of those with this IoU to it; 1 is off. If unset, 0.5 with --refine."""
    max_detections: PositiveInt = 100
    """Detections for each image (maxDets), and the scorer's limit. Raised when the data need it."""
    refine_nms: Fraction = 0.3
    """With --refine, --nms among the old and the refined boxes."""
    refine_above: Fraction = 0.05
    """--refine takes only regions that score at least this, and near copies once; 0 refines all, as in the paper."""

    @property
    def long_side(self) -> int:
        return self.max_size or self.size * 5 // 3

    def scale(self, height: int, width: int) -> float:
        """The factor by which an image, or a tile, is resized."""
        if self.tile:
            return self.size / self.tile
        return min(self.size / min(height, width), self.long_side / max(height, width))


class AdditionOptions(Options):
    """The paper's additions at test time"""

    refine: bool = False
    """Box refinement and box voting: pool again from each regressed box, then vote."""
    multi_scale: bool = False
    """Multi-scale testing: score each region at several image sizes."""
    scales: Sizes | None = None
    """Multiples of --size for --multi-scale; by default 1/3 to 5/3 for c4, and 0.85, 1 and 1.15 for fpn."""
    scale_merge: Literal["maxout", "mean"] | None = None
    """maxout, the default for c4, merges the features of two scales. mean, for fpn, averages all scales' results."""
    flip: bool = False
    """Horizontal flip test-time augmentation (TTA): average with the mirrored image."""


class DetectorOptions(OutputOptions, AdditionOptions, DeviceOptions):
    """Reporting detections"""

    threshold: Fraction | None = None
    """Confidence threshold for reporting; by default the one that gave the model its best F1. Scoring ignores it."""

    @property
    def nms_iou(self) -> float:
        return self.refine_nms if self.refine else self.nms

    @property
    def voting_iou(self) -> float:
        return self.vote_iou or (PAPER_VOTING_IOU if self.refine else 1)


class ExportOptions(OutputOptions):
    """Exporting a detector"""

    refine: bool = False
    """Build box refinement and voting into the file."""
    threshold: Fraction | None = None
    """Confidence threshold for reporting; by default the model's."""


class ScoringOptions(Options):
    """Scoring detections"""

    metric: Metric = "coco"
    """coco is AP over IoU 0.5 to 0.95; voc07 and voc12 are the devkit's mAP at IoU 0.5; ilsvrc-det is ImageNet's."""
    scorer: Annotated[Scorer, Needs("metric", "coco")] = "hotcoco"
    """Who computes the COCO metric. They agree; pycocotools is the slower reference."""


class SamplingOptions(Options):
    """What the losses see"""

    train_candidates: PositiveInt = 12000
    """Pre-NMS top-n in training; see --candidates."""
    train_proposals: PositiveInt = 2000
    """Post-NMS top-n in training; see --proposals."""
    anchors: PositiveInt = 256
    """RPN batch size per image: the anchors that are sampled, at most half of them positive."""
    anchor_ious: IouBounds = (0.3, 0.7)
    """RPN IoU thresholds: an anchor is background below the first, and an object from the second."""
    regions: PositiveInt = 128
    """RoI batch size per image: the proposals that are sampled for the head's losses."""
    foreground: Fraction = 0.25
    """Positive fraction: the largest share of those RoIs that are objects."""


class AugmentationOptions(TransformOptions):
    """Augmentation"""

    scale_jitter: tuple[PositiveFloat, PositiveFloat] = (1, 1)
    """Multi-scale training: the range of a random factor on --size."""
    crop_size: PositiveInt | None = None
    """Train on square crops of this many resized pixels, three for each image and more of rare classes."""
    mirror: bool = True
    """Random horizontal flip of half of the images. On unless some classes are each other's mirror images."""
    upend: bool = False
    """Random vertical flip of half of the images, for aerial and microscope images."""
    colour_jitter: Fraction = 0
    """Largest random change of brightness and contrast."""


class DataOptions(ReadingOptions):
    """Data"""

    data: Annotated[tuple[Path, ...], Field(min_length=1)]
    """One or more data sets: a folder, .zip or annotation file in COCO, VOC, YOLO or another tool's format."""
    train_split: tuple[str, ...] = ()
    """One or more splits to train on."""
    val_split: str | None = None
    """The split to validate on. A data set without one has a part of its training images held out."""


class TrainConfig(
    DataOptions, NetworkOptions, OutputOptions, SamplingOptions, AugmentationOptions, ScoringOptions, LoopOptions
):
    """Defaults and fine-tuning"""

    task = "detection"

    preset: Annotated[Literal["fast", "balanced", "accurate"], Needs("defaults", "fitted")] = "balanced"
    """fast gives the smallest and quickest model, and accurate the best one for a long run. Default: balanced."""
    defaults: Literal["fitted", "paper"] = "fitted"
    """Fit the options that are left open to the data and device, or use the paper's values."""
    frozen_stages: NonNegativeInt = 2
    """Freeze this many parts of a pretrained backbone (freeze_at): 1 is the stem, 2 adds conv2 (layer1)."""
    frozen_depthwise: bool = False
    """Freeze the backbone's depthwise convolutions too. Their gradients are slow on a CPU."""
    backbone_lr: PositiveFloat = 1
    """Learning rate multiplier of the backbone."""

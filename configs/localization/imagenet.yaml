# He et al. 2015, Table 13: a per-class RPN, then an R-CNN on its top 200 proposals. Give ImageNet as --data.
backbone: resnet101
size: 224
region_size: 224
batch_size: 256
anchors: 8
anchor_ious: [0.3, 0.7]
proposals: 200
# As in the paper's classifiers: short sides of 256 to 480 in training, five sizes in testing, and SGD.
zoom: [1.143, 2.143]
short_sides: [224, 256, 384, 480, 640]
optimizer: sgd
weight_decay: 1.0e-4
schedule: step
clip_norm: null
backbone_lr: 1
# The paper leaves the rest open.
pyramid: [32, 32]
rpn_width: 512
anchor_sizes: [64, 128, 256]
lr: 1.0e-3
warmup: 0
milestones: [0.75]
epochs: 40
rpn_share: 0.5

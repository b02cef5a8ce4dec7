# He et al. 2015, Table 12: the COCO system on ImageNet DET's 200 classes. Give ILSVRC/Data/DET as --data, and test
# with --refine --multi-scale --metric ilsvrc-det. The paper gives no schedule of its own for this, so it is COCO's.
defaults: paper
backbone: resnet101
arch: c4
pooling: max
context: true
anchor_sizes: [64, 128, 256, 512]
train_split: [train, val1]
val_split: val2
metric: ilsvrc-det
batch_size: 16
anchors: 128
lr: 1.0e-3
steps: 320000
milestones: [0.75]

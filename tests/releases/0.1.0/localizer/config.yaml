out: 0.1.0/localizer
backbone: resnet8
backbone_options:
  width: 0.25
weights: none
epochs: null
steps: 16
minutes: null
recompute_bn: 0
seed: 0
validate_every: 100
early_stop: null
save_minutes: 5
workers: null
tensorboard: false
batch_size: 2
accumulate: 1
optimizer: adamw
lr: 0.003
lr_batch_size: null
momentum: 0.9
nesterov: false
weight_decay: 0.05
decay_all: false
clip_norm: 10.0
average: null
schedule: constant
warmup: 0.05
warmup_until_error: null
milestones:
- 0.5
- 0.75
gamma: 0.1
decay_epochs: 2
device: cpu
precision: fp32
short_sides:
- 64
proposals: 8
size: 64
region_size: 32
data:
- data/boxes
train_split: []
val_split: null
val_images: 500
rpn_share: 0.5
zoom:
- 0.75
- 1.4
mirror: true
pyramid:
- 8
- 16
rpn_width: 16
anchor_sizes:
- 16.0
- 32.0
anchor_ratios:
- 0.5
- 1
- 2
anchors: 256
anchor_ious:
- 0.4
- 0.5
frozen_stages: 0
backbone_lr: 0.5

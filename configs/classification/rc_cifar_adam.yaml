# Chu et al. 2021, the control that ResNet# also wins under Adam. Compare --backbone resnet29.
# Our choice: all of Adam's settings, which are those of rc_aerial.
backbone: sharp_resnet29
weights: none
size: 32
crop_fraction: 1
crop: shift
pad: 4
batch_size: 128
epochs: 120
optimizer: adam
momentum: 0.9
lr: 1.0e-3
weight_decay: 0
warmup: 0
schedule: exponential
gamma: 0.5
decay_epochs: 30

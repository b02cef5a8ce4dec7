# Chu et al. 2021, UC Merced and SIRI-WHU, split 4:1. Other rows: --backbone with any 50-layer net.
# Our choice: the batch size, momentum, weight decay and crops.
backbone: rc_resnet50
weights: none
size: 224
crop_fraction: 0.875
crop: shift
pad: 0
batch_size: 32
epochs: 120
optimizer: adam
momentum: 0.9
lr: 1.0e-3
weight_decay: 0
warmup: 0
schedule: exponential
gamma: 0.5
decay_epochs: 30

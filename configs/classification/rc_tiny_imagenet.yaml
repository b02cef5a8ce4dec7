# Chu et al. 2021, Tiny ImageNet. Other rows: --backbone with any 50-layer net.
# Our choice: the batch size, momentum, weight decay and crops.
backbone: rc_resnet50
weights: none
size: 64
crop_fraction: 1
crop: shift
pad: 8
batch_size: 128
epochs: 120
optimizer: sgd
momentum: 0.9
nesterov: false
lr: 0.1
weight_decay: 5.0e-4
decay_all: true
warmup: 0
schedule: exponential
gamma: 0.1
decay_epochs: 30

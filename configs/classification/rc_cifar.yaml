# Chu et al. 2021, CIFAR-10 and CIFAR-100. Other rows: --backbone with any 29-layer net, and
# --backbone-options '{output_scale: 0.75}' for k or '{expansion: 4}' for SKNet's m/n.
# Our choice: the batch size, momentum, weight decay and crops.
backbone: rc_resnet29
weights: none
size: 32
crop_fraction: 1
crop: shift
pad: 4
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

# Szegedy et al. 2015, ImageNet: the first of the cumulative rows, with momentum, a 7x7 stem and no BN in the auxiliary head.
# Our choice: the crops, and one batch of 32 a step. The paper has 50 replicas, each with such a batch.
backbone: inception_v2
backbone_options: {stem: 7x7, auxiliary: no_bn}
weights: none
crop_fraction: 0.875
crop: area
min_area: 0.08
auxiliary_weight: 0.4
batch_size: 32
epochs: 100
optimizer: sgd
momentum: 0.9
nesterov: false
lr: 0.045
weight_decay: 4.0e-5
decay_all: false
warmup: 0
schedule: exponential
gamma: 0.94
decay_epochs: 2
clip_norm: 2.0
average: 0.9999

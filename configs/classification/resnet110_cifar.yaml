# He et al. 2015, CIFAR-10 from 110 layers, which start at a tenth of the rate. Also --backbone resnet1202.
backbone: resnet110
weights: none
size: 32
crop_fraction: 1
crop: shift
pad: 4
pixel_mean: true
batch_size: 128
steps: 64000
optimizer: sgd
momentum: 0.9
nesterov: false
lr: 0.1
weight_decay: 1.0e-4
decay_all: true
warmup: 0
schedule: step
milestones: [0.5, 0.75]
gamma: 0.1
warmup_until_error: 0.8

# He et al. 2015, CIFAR-10. Other rows: --backbone resnet32|resnet44|resnet56 and plain20 to plain56.
backbone: resnet20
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

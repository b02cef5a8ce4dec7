# He et al. 2015, ImageNet. Other rows: --backbone resnet18|resnet34|plain18|plain34|resnet101_paper|resnet152_paper,
# and --backbone-options '{shortcut: A}' or C. Our choice: a plateau is 5 epochs without a better score.
backbone: resnet50_paper
weights: none
size: 224
crop_fraction: 0.875
crop: scale
short_sides: [256, 480]
colour_noise: 0.1
batch_size: 256
steps: 600000
optimizer: sgd
momentum: 0.9
nesterov: false
lr: 0.1
weight_decay: 1.0e-4
decay_all: true
warmup: 0
schedule: plateau
gamma: 0.1
decay_epochs: 5
# After training, BN statistics become plain averages over one pass of the training set. Detectors freeze those.
recompute_bn: 5005

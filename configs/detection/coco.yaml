# He et al. 2015, Tables 8 and 9, baseline. Add --context for the later rows.
defaults: paper
backbone: resnet101
arch: c4
pooling: max
anchor_sizes: [64, 128, 256, 512]
batch_size: 8
lr: 1.0e-3
steps: 320000
milestones: [0.75]

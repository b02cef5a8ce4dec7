# He et al. 2015, Table 7, VGG-16: 07+12, tested on VOC2007. Give a VOCdevkit folder as --data.
defaults: paper
backbone: vgg16
frozen_stages: 1  # conv1 and conv2
arch: c4
pooling: max
train_split: [VOC2007/trainval, VOC2012/trainval]
val_split: VOC2007/test
metric: voc07
batch_size: 2  # the paper's batch for the head; its RPN takes one image a step
lr: 1.0e-3
steps: 80000
milestones: [0.75]
validate_every: 4

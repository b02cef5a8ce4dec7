# He et al. 2015, Table 7, VGG-16: 07++12, for VOC2012's test server. Give a VOCdevkit folder as --data.
# Every labelled image is trained on, so the validation scores only show that training works.
defaults: paper
backbone: vgg16
frozen_stages: 1  # conv1 and conv2
arch: c4
pooling: max
train_split: [VOC2007/trainval, VOC2007/test, VOC2012/trainval]
val_split: VOC2012/val
metric: voc12
batch_size: 2  # the paper's batch for the head; its RPN takes one image a step
lr: 1.0e-3
steps: 80000
milestones: [0.75]
validate_every: 4

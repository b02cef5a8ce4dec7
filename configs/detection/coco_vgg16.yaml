# He et al. 2015, Table 8, VGG-16. Give a folder with COCO 2014 as --data.
defaults: paper
backbone: vgg16
frozen_stages: 1  # conv1 and conv2
arch: c4
pooling: max
anchor_sizes: [64, 128, 256, 512]
train_split: [train2014]
val_split: val2014
# The paper trains the RPN on 8 images a step and the head on 16. Trained jointly, 16 images with 128 anchors each
# give the RPN as many samples as 8 with 256.
batch_size: 16
anchors: 128
lr: 1.0e-3
steps: 320000
milestones: [0.75]

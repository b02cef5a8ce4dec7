# He et al. 2015, Tables 8 and 9, baseline. Give a folder with COCO 2014 as --data. Add --context for the later rows,
# and --train-split train2014 val2014 for those on test-dev.
defaults: paper
backbone: resnet101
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

# He et al. 2015, Table 10, "baseline+++": a COCO detector fine-tuned on 07+12. Give it as --weights,
# and a VOCdevkit folder as --data. Test with --refine --multi-scale --metric voc07.
defaults: paper
weights: runs/coco  # unless you give another
context: true
train_split: [VOC2007/trainval, VOC2012/trainval]
val_split: VOC2007/test
metric: voc07
batch_size: 2  # the paper's batch for the head; its RPN takes one image a step
lr: 1.0e-3
steps: 80000
milestones: [0.75]
validate_every: 4

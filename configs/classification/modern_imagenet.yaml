# No paper's: a cosine schedule, label smoothing, mixup and CutMix.
backbone: resnet50
backbone_options: {zero_init: true}
weights: none
size: 224
crop_fraction: 0.875
crop: area
min_area: 0.08
batch_size: 256
epochs: 200
optimizer: sgd
momentum: 0.9
nesterov: true
lr: 0.1
weight_decay: 5.0e-5
warmup: 0.025
schedule: cosine
label_smoothing: 0.1
mixup: 0.2
cutmix: 1.0

# BAR, actions tied to places, on a frozen ImageNet ResNet-18. It has no bias labels, so no method here needs any.
# It needs the original release in the data root, and downloads the weights. 21 trials.
datasets: bar
methods:
  - vanilla
  - lff
  # The authors' options for these two assume 50,000 steps, and this run has 560.
  - {name: lff_be, member_share: 0.3}
  - {name: disent, lr_factor: 0.5}
  - jtt
  - dpr
  - ula
seeds: [0, 1, 2]
train:
  model: {name: timm, id: resnet18.a1_in1k, pretrained: true, freeze: true, neck: [256]}
  image_size: 160
  augment: null  # so that the encoder's features are computed once
  epochs: 20
  lr: 3e-4
metrics: {every: 20}

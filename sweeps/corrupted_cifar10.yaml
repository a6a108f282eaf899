# Corrupted CIFAR-10 on ResNet-20, short enough for a CPU. 21 trials.
name: corrupted_cifar10
datasets: [corrupted_cifar10]
seeds: [0]
train:
  optimizer: sgd
  lr: 0.1
  weight_decay: 5e-4
  batch_size: 128
  epochs: 20
  schedule: {name: cosine}
  precision: bf16
metrics: {every: 20}

blocks:
  - {methods: [vanilla, etf_debias, lff, dpr], bias_ratios: [0.5%, 1%, 2%, 5%]}
  - {methods: [lff_be, end, sd, disent, selecmix], bias_ratios: [5%]}

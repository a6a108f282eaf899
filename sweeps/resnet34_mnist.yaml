# The ETF-Debias paper's eight methods on ResNet-34, each trial on two workers, short enough for a CPU.
name: resnet34_mnist
datasets: [colored_mnist]
bias_ratios: [1%]
train:
  model: {name: resnet34, zero_init_residual: true}
  epochs: 4
  schedule: {name: cosine}
  precision: bf16
metrics: {every: 4}
resources: {workers: 2}

blocks:
  - {methods: [vanilla, etf_debias], seeds: [0, 1, 2]}
  - {methods: [lff, lff_be, end, sd, disent, selecmix], seeds: [0]}

# A few minutes on two cores, with no download: vanilla training against ETF-Debias.
name: quickstart
datasets: [colored_digits]
bias_ratios: [2%, 5%]
methods: [vanilla, etf_debias]
seeds: [0, 1, 2]

blocks:
  - {}  # the grid above, with the dataset's default recipe: an MLP

  # One ResNet-34, on two workers under Ray Train.
  - bias_ratios: [5%]
    methods: [etf_debias]
    seeds: [0]
    train:
      model: {name: resnet34, zero_init_residual: true}
      lr: 3e-3
      schedule: {name: cosine}
      epochs: 12
    resources: {workers: 2}

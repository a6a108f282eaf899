# The shipped sweep of this name, as it was first released.
name: quickstart
datasets: [colored_digits]
bias_ratios: [2%, 5%]
methods: [vanilla, etf_debias]
seeds: [0, 1, 2]

blocks:
  - {}  # the grid above, with the dataset's default recipe: an MLP

  - bias_ratios: [5%]
    methods: [etf_debias]
    seeds: [0]
    train:
      model: {name: resnet34, zero_init_residual: true}
      batch_size: 128
      epochs: 4
    resources: {workers: 2}

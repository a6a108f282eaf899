# The shipped sweep of this name as it was released, with the options that bring back the earlier defaults.
name: etf_debias
datasets:
  - {name: colored_mnist, bias_ratios: [0.5%, 1%, 2%, 5%]}
  - {name: corrupted_cifar10, bias_ratios: [0.5%, 1%, 2%, 5%]}
  - {name: bffhq, bias_ratios: [0.5%, 1%, 2%, 5%]}
  - {name: dogs_and_cats, bias_ratios: [1%, 5%]}
  # BAR has no bias labels, and without made-up ones three of the methods would be skipped.
  - {name: bar, bias_ratios: [1%, 5%], stand_in_labels: true}
methods: [vanilla, lff, lff_be, {name: end, length: 1, alpha: 0.1, beta: 0.1},
          {name: sd, unit_length: false},
          {name: disent, lambda_dis: 10, lambda_swap: 1, lr_factor: 0.5},
          {name: selecmix, auxiliary_lr: null}, etf_debias]
seeds: [0, 1, 2]
metrics: {every: 10}

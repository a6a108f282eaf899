# The shipped sweep of this name as it was released, with the options that bring back the earlier defaults.
name: resnet34
datasets: [colored_mnist, corrupted_cifar10]
bias_ratios: [0.5%, 1%, 2%, 5%]
methods: [vanilla, lff, lff_be, {name: end, length: 1, alpha: 0.1, beta: 0.1},
          {name: sd, unit_length: false},
          {name: disent, lambda_dis: 10, lambda_swap: 1, lr_factor: 0.5},
          {name: selecmix, auxiliary_lr: null}, etf_debias]
seeds: [0, 1, 2]
train:
  model: {name: resnet34, small_stem: true}
  precision: bf16
early_stopping: {monitor: val/acc_unbiased, patience: 20}
resources: {workers: 2, gpus_per_worker: 1, cpus_per_worker: 4, retries: 10}  # spot machines come and go

# The default on a cluster: the ETF-Debias table's eight methods on ResNet-34, two GPUs a trial.
# 192 trials. The input sizes and optimisers are the datasets' own; the paper has an MLP and ResNet-20 here.
name: resnet34
datasets: [colored_mnist, corrupted_cifar10]
bias_ratios: [0.5%, 1%, 2%, 5%]
methods: [vanilla, lff, lff_be, end, sd, disent, selecmix, etf_debias]
seeds: [0, 1, 2]
train:
  model: {name: resnet34, small_stem: true}
  precision: bf16
# Unbiased accuracy improves in fits and starts, so the patience is long.
early_stopping: {monitor: val/acc_unbiased, patience: 20}
resources: {workers: 2, gpus_per_worker: 1, cpus_per_worker: 4, retries: 10}  # spot machines come and go

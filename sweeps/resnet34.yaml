# The default on a cluster: the ETF-Debias table's eight methods on ResNet-34, in 192 trials.
# The input sizes and optimisers are the datasets' own; the paper has an MLP and ResNet-20 here.
name: resnet34
bias_ratios: [0.5%, 1%, 2%, 5%]
methods: [vanilla, lff, lff_be, end, sd, disent, selecmix, etf_debias]
seeds: [0, 1, 2]
train:
  model: {name: resnet34, small_stem: true}
  precision: bf16
# Unbiased accuracy improves in fits and starts, so the patience is long.
early_stopping: {monitor: val/acc_unbiased, patience: 20}
resources: {cpus_per_worker: 4, retries: 10}  # spot machines come and go

blocks:
  # Up to 200 epochs. A step's 1.8 TFLOP are enough to share, and two GPUs shorten the longest trials.
  - {datasets: corrupted_cifar10, resources: {workers: 2, gpus_per_worker: 1}}
  # Up to 40 epochs. One worker replays its steps as a CUDA graph, and two trials share a GPU.
  - {datasets: colored_mnist, resources: {workers: 1, gpus_per_worker: 0.5}}

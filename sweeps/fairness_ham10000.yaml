# The fairness study of `nc_fairness`, small enough for a CPU: HAM10000 by sex, at 32 px. 10 trials.
name: fairness_ham10000
datasets: {name: ham10000, attribute: sex, skip_missing: true}
bias_ratios: [0, 25%]  # of the women's malignant lesions, relabelled benign
methods: [vanilla]
seeds: [0, 1, 2, 3, 4]

# The paper trains for 200 epochs. With these settings, NC4 falls below 0.01 within 30.
train:
  model: {name: resnet34, zero_init_residual: true}
  image_size: 32
  crop: 1
  augment: null
  epochs: 30
  batch_size: 96
  lr: 1e-3
  schedule: {name: cosine}
  precision: bf16

early_stopping: {monitor: val/loss, patience: 10, train_on: true}
select: early_stop

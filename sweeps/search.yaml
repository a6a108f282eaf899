# A small hyperparameter search, with no download: the same budget for each method, then every seed.
name: search
datasets: [colored_digits]
bias_ratios: [2%, 5%]
methods:
  - vanilla
  - logit_adjust
  - {name: etf_debias, alpha: {uniform: [0.1, 1]}}
seeds: [0, 1, 2]
train:
  lr: {loguniform: [1e-4, 1e-2]}
  weight_decay: {choice: [0, 1e-5, 1e-3]}
search:
  samples: 8
  metric: val/acc_unbiased
  scheduler: asha
  tune_at: 5%  # and reuse each winner at 2%

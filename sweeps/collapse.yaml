# The ETF-Debias paper's claim about Neural Collapse, on real MNIST: does a shortcut keep features from
# collapsing, and do the primes restore that? 9 trials, measured in every epoch and in every layer.
name: collapse
datasets: [colored_mnist]
seeds: [0, 1, 2]
metrics: {every: 1, layers: true}
blocks:
  - {bias_ratios: [90%], methods: [vanilla]}  # unbiased: each of the ten colours is as likely
  - {bias_ratios: [1%], methods: [vanilla, etf_debias]}

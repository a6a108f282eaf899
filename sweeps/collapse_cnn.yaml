# The question of `collapse` on a convolutional network, with the pulling and forcing parts of the gradient.
name: collapse_cnn
datasets: [colored_mnist]
recipe: cnn
seeds: [0, 1, 2]
metrics: {every: 1, gradients: true, layers: true}
blocks:
  - {bias_ratios: [90%], methods: [vanilla]}  # unbiased: each of the ten colours is as likely
  - {bias_ratios: [1%], methods: [vanilla, etf_debias]}

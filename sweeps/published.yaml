# Colored MNIST as the ETF-Debias code trains it: pixels up to 1/255, all 60,000 images, the last of 200
# epochs. The second block changes the input scale alone, and ends sooner.
name: published
datasets: [colored_mnist]
recipe: published
bias_ratios: [1%]
methods: [vanilla, etf_debias]
seeds: [0]
metrics: {every: 200}
blocks:
  - {}
  - train: {input_scale: 1, epochs: 40}

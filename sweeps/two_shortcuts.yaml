# Two shortcuts at once, on Multi-Color MNIST. Does mending one colour deepen the other?
datasets: multi_color_mnist
methods: [vanilla, lff, etf_debias, group_balance, logit_adjust]
seeds: [0, 1, 2]
metrics: {every: 40}

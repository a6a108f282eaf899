# Two shortcuts at once, on Multi-Color MNIST. Does mending one colour deepen the other?
datasets: multi_color_mnist
methods: [vanilla, lff, dpr, etf_debias, group_balance, group_dro, logit_adjust]
seeds: [0, 1, 2]
metrics: {every: 40}

# Today's leading methods on Colored MNIST, with a small CNN. No bias label chooses an epoch. 84 trials.
name: leaders
datasets: [colored_mnist]
recipe: cnn
bias_ratios: [0.5%, 1%, 2%, 5%]
methods: [vanilla, lff, etf_debias, {name: etf_debias, groups: guessed}, logit_adjust, dpr, ccdb]
seeds: [0, 1, 2]
metrics: {every: 15}  # NC at the selected and the last epoch. `collapse_cnn` has the curves.

# The reference results of docs/results.md: the ETF-Debias table's eight methods and two controls on real
# MNIST, with the default recipe. 120 trials.
name: colored_mnist
datasets: [colored_mnist]
bias_ratios: [0.5%, 1%, 2%, 5%]
methods: [vanilla, lff, lff_be, end, sd, disent, selecmix, etf_debias, logit_adjust, group_balance]
seeds: [0, 1, 2]
metrics: {every: 40}  # NC at the selected and the last epoch. `collapse` has the curves.

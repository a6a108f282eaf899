# The shipped sweep of this name as it was released, with the options that bring back the earlier defaults.
name: colored_mnist
datasets: [colored_mnist]
bias_ratios: [0.5%, 1%, 2%, 5%]
methods: [vanilla, lff, lff_be, end, sd, disent,
          {name: selecmix, auxiliary_lr: null}, etf_debias, logit_adjust, group_balance]
seeds: [0, 1, 2]
metrics: {every: 40}  # NC at the selected and the last epoch. `collapse` has the curves.

# Nineteen methods on Colored MNIST's MLP, with a biased validation split and the epoch chosen without bias labels.
name: guessed
datasets: [colored_mnist]
bias_ratios: [1%]
validation: biased
select: val/acc_guessed
methods:
  - name: [vanilla, lff, lff_be, disent, selecmix, jtt, dpr, ccdb, afr, xrm, mat, logit_correction]
  - {name: [etf_debias, logit_adjust, group_balance, group_dro, end], groups: guessed}
  - name: [gerne, biascon]
seeds: [0]
metrics: {every: 99}

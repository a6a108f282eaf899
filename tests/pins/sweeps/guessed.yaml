# The shipped sweep of this name as it was released, with the options that bring back the earlier defaults.
name: guessed
datasets: [colored_mnist]
bias_ratios: [1%]
validation: biased
select: val/acc_guessed
methods:
  - name: [vanilla, lff, lff_be, disent]
  - {name: selecmix, auxiliary_lr: null}
  - name: [jtt, dpr, ccdb, ula, afr, xrm, mat, logit_correction]
  - {name: [etf_debias, logit_adjust, group_balance, group_dro, end], groups: guessed}
  - name: [gerne, biascon]
seeds: [0]
metrics: {every: 99}

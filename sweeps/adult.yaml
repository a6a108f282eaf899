# Adult, a table: income by sex. It needs adult.data and adult.test, or UCI's zip, in the data root. 36 trials.
datasets: adult
seeds: [0, 1, 2]
metrics: {every: 20}
blocks:
  - methods: [vanilla, lff, jtt, dpr, dfr, group_balance, group_dro, logit_adjust, etf_debias]
  - methods: {name: etf_debias, target: tie}  # the paper's loss, which is not the default for so weak a shortcut
  # Only a quarter earn over 50K. How much does balancing the classes add?
  - {methods: [vanilla, etf_debias], train: {class_weights: balanced}}

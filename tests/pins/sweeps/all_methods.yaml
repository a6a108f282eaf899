# The shipped sweep of this name, as it was first released.
name: all_methods
datasets: [colored_digits]
bias_ratios: [5%]
methods:
  # The columns of the ETF-Debias table
  - vanilla
  - lff
  - lff_be
  - end
  - sd
  - disent
  - selecmix
  - etf_debias
  # Controls
  - group_balance
  - logit_adjust
  - group_dro
  - jtt
  - dfr
seeds: [0]

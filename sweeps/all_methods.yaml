# Every method on colored digits: a few minutes on two cores, with no download.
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
  # Newer methods
  - dpr
  - ccdb
  - ula  # It is skipped here, because it needs a pretrained encoder.
  - afr
  - xrm
  - mat
  - logit_correction
  - gerne
  - biascon
seeds: [0]

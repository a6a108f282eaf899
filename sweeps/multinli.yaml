# MultiNLI, a text task: a negation in the hypothesis hints at a contradiction. It needs the extra `text`, and
# multinli_sample.csv in the data root. docs/results.md describes that file.
datasets:
  name: csv
  path: multinli_sample.csv
  text: [premise, hypothesis]
  label: label
  attribute: negation
  split: split
  id: id
  patient: premise_id
methods: [vanilla, group_balance, group_dro, logit_adjust, etf_debias, dfr]
seeds: [0, 1, 2]

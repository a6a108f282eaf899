# MultiNLI, a text task: a negation in the hypothesis hints at a contradiction. It needs the extra `text`, and
# a table of pairs in the data root, which docs/results.md describes.
datasets:
  name: csv
  path: multinli_sample.csv
  text: [premise, hypothesis]
  label: label
  attribute: negation
  split: split
  id: id
  patient: premise_id
methods: [vanilla, group_balance, group_dro, logit_adjust, {name: etf_debias, target: [label, tie]}, dfr]
seeds: [0, 1, 2]

# Does training on to Neural Collapse harm fairness under label bias? After Mouheb et al. (2024).
# It needs the three datasets under --data-root, and GPUs: 140 trials of ResNet-34 for 200 epochs.
name: nc_fairness
datasets:
  - {name: papila, attribute: [sex, age]}
  - {name: ham10000, attribute: [sex, age]}
  - {name: chexpert, attribute: [sex, age, race]}
bias_ratios: [0, 25%]  # of the female, older or non-White positives, relabelled negative
methods: [vanilla]
seeds: [0, 1, 2, 3, 4, 5, 6, 7, 8, 9]

# One run gives both stages: the epoch at which it would have stopped, and the last.
early_stopping: {monitor: val/loss, patience: 10, train_on: true}
select: early_stop
keep: stages

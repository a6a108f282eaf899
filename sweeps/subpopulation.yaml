# Waterbirds and CelebA with the field's recipe, by worst-group accuracy. It needs both under --data-root, and GPUs.
name: subpopulation
datasets: [waterbirds, celeba]
methods: [vanilla, group_dro, jtt, dfr, afr, dpr]
seeds: [0, 1, 2]
metrics: {every: 10}

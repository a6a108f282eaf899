# The ETF-Debias paper's whole table: 16 rows × 8 methods × 3 seeds, each dataset with its default recipe.
# It needs BFFHQ, Dogs & Cats and BAR under --data-root, and GPUs. README.md says what has been run.
name: etf_debias
datasets:
  - {name: [colored_mnist, corrupted_cifar10, bffhq], bias_ratios: [0.5%, 1%, 2%, 5%]}
  - {name: dogs_and_cats, bias_ratios: [1%, 5%]}
  # BAR has no bias labels, and without made-up ones three of the methods would be skipped.
  - {name: bar, bias_ratios: [1%, 5%], stand_in_labels: true}
methods: [vanilla, lff, lff_be, end, sd, disent, selecmix, etf_debias]
seeds: [0, 1, 2]

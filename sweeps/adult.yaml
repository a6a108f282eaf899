# Adult, a table: income by sex. It needs adult.data and adult.test, or UCI's zip, in the data root.
datasets: adult
methods: [vanilla, group_balance, group_dro, etf_debias]
seeds: [0, 1, 2]
metrics: {every: 20}

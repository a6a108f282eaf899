"""Which CPUs and GPUs each trial gets, and what it gets instead after a GPU's fault."""

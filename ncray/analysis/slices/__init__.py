"""Slices: coherent sets of samples on which a model fails, found without bias labels."""

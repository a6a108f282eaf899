"""Hyperparameter searches: their distributions, their candidates, and the sweep file of their winners."""

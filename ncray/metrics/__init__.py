"""Metrics as pure functions of tensors. Only `collapse` is public."""

from ncray.metrics.neural_collapse import collapse

__all__ = ["collapse"]

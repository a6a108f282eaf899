"""Metrics as pure functions of tensors. Only `collapse` is public."""

from ncray.metrics._collapse import collapse

__all__ = ["collapse"]

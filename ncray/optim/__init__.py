"""Optimisers, learning-rate schedules and the `train:` settings."""

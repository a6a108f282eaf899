"""Scores of stored predictions, in NumPy, so that a new question needs neither torch nor a model."""

"""The datasets that a sweep can name."""

"""The datasets that a sweep can name, their base classes and their recipes."""

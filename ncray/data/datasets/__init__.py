"""The datasets that a sweep can name, their three base classes and their recipes."""

"""The dataset `csv`: a user's own images, listed in a table."""

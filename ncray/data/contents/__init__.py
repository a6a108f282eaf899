"""Inputs that are not image files: the rows of an array, the columns of a table, and text."""

"""The typed settings of a sweep file's sections. This package imports no torch."""

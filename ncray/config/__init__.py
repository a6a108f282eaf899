"""The typed settings of a sweep file, one module for each section. It imports no torch."""

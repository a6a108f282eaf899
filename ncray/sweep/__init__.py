"""Turns a sweep file into a checked plan, with a key for every trial."""

"""Builds, trains and restores one trial. It needs no Ray, and treats every method alike."""

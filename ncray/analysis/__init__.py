"""Turns an output folder's records into frames, scores and intervals, without torch or the data."""

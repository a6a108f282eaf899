"""Optimisers, learning-rate schedules, and the averaging of gradients over a trial's workers."""

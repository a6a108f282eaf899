"""Runs planned trials, under Ray or in this process.

Ray's driver runs in a child process, which keeps its environment, signal handlers and output away from the
user's. With either runner, results reach the rest of ncray only through the trial folders.
"""

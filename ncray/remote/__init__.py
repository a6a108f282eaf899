"""Sweeps that keep running after the command has ended: detached on this machine, or as a cluster's job.

In both cases the command writes a `request`, `job` runs it, and `follow` shows its log. For a cluster,
`agent` reads the output folder on the head, and `transfer` copies the changes to a local mirror.
"""

"""Reads and writes the output folder's records, without torch. `ncray status` loads it, so it is light."""

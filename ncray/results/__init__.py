"""Reads and writes the output folder, without torch. Import nothing here: `ncray status` loads it."""

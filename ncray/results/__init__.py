"""Reads and writes the output folder, without torch. Even `ncray status` loads it, so it is light."""

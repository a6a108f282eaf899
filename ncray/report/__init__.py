"""Private. From trial folders to frames, tables and progress."""

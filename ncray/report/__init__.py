"""Turns results into tables and figures. `contents.py` lists what a report holds."""

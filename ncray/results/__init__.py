"""Private. What lies on disk, above all the output folder. Nothing here imports torch or pandas."""

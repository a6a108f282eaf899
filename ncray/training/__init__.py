"""Private. The one training loop. It runs in a plain process, and never asks a method's name."""

"""Loading users' plug-ins, and checking them as they train. What they build on is in `ncray.plugin`."""

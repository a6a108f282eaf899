"""Loading users' plug-ins, and checking them as they train. Their base classes are in `ncray.plugin`."""

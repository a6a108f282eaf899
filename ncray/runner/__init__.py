"""Private. Ray, which nothing else imports.

Ray runs in a child of the user's process (`start` starts `driver`). That keeps its environment, its signal
handlers and its output away from the user's, and results reach the rest of ncray through trial folders alone.
"""

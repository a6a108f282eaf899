"""Private. Ray, which nothing else imports.

Ray runs in a child of the user's process (`local` starts `driver`). That keeps its environment, its signal
handlers and its output away from the user's, and it speaks to the rest of ncray through trial folders alone.
"""

"""Private. From a sweep file to a checked plan of trials."""

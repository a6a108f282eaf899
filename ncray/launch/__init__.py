"""One run on this machine, from the plan to the report."""

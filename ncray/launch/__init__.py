"""One run on this machine, from the plan to the report, and later work on its finished trials."""

"""Running trials under Ray, locally or on a cluster. No other folder imports Ray."""

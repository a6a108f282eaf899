"""Copies results from the trial folders to MLflow. No other folder imports MLflow."""

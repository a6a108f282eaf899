"""Private. MLflow, which nothing else imports. It mirrors the trial folders, and can be rebuilt from them."""

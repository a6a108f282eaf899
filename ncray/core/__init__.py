"""Small tools that know nothing of sweeps. Every other folder may import them."""

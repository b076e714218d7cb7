"""A run and all that it decides: defaults, stopping, checkpoints, tuning. `fit.py` tells the story."""

"""The epoch loop, and all that it decides: defaults, stopping, checkpoints, tuning."""

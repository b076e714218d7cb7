"""The jitted loops that train and score: arrays in, arrays out, no I/O."""

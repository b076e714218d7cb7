"""From chunks as their formats hold them to `Rows`: column roles, numbers, hashing, labels, scaling."""

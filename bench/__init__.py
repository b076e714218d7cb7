"""Benchmarks: `python -m bench` for whole jobs beside the peers, and `pytest bench` for the kernels."""

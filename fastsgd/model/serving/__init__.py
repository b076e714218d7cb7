"""Scoring one row in plain Python. Nothing here imports Numba or pyarrow."""

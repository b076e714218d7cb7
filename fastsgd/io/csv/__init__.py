"""Delimited text: its format is inferred from the first lines, and its cells become typed columns."""

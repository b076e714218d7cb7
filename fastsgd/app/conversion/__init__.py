"""Rewriting any source as one Arrow or Parquet file."""

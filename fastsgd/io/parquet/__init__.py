"""Parquet files, a row group at a time, in bounded memory whatever their shape."""

from fastsgd.io.parquet.part import ParquetPart

__all__ = ["ParquetPart"]

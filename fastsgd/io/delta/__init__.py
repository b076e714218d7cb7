"""Delta tables. The `deltalake` package reads the log; the Parquet files are read as any others are."""

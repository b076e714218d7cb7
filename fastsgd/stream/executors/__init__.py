"""Where tasks run: on this machine's threads, or on a Dask cluster."""

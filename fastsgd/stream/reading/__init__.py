"""The one reader: a dataset's shards and column roles, scanned as encoded rows or as tables."""

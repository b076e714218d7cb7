"""Data as its formats hold it: the dataset, and one reader a format."""

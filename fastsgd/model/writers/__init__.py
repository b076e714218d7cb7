"""Writers of tables: predictions, and converted data."""

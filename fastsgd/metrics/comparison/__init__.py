"""Models, or columns of scores, set against a baseline on the same rows."""

"""Readers: one file a format, each a list of blocks and a way to read one."""

"""Shuffled buffers of encoded rows, within a memory budget."""

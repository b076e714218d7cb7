"""Shuffled mini-batch SGD. This package alone knows how the kernel lays out its arrays."""

"""Describing data, scores and models, in one pass and bounded memory."""

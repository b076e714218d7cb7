"""The fitted model: its weights, scoring, the evaluation pass, and its file."""

"""JSON Lines: one object a line, whose keys are columns."""

# The hidden column that holds each line as it is written, with its end.
LINE = "fastsgd.line"

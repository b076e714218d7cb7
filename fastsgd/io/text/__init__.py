"""What all text formats share, and the formats of one row a line: fastText, libsvm and VW."""

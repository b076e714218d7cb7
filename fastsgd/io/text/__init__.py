"""What all text formats share (decoding, cutting at line ends, scanning), with libsvm and VW."""

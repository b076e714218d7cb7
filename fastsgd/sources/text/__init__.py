"""Text formats: bytes become UTF-8, are cut at line ends, and are parsed a piece at a time."""

"""`python -m fastsgd`, the same as the `fastsgd` command."""

from fastsgd.cli import main

main()

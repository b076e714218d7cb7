"""`python -m fastsgd`, the same as the `fastsgd` command."""

from fastsgd.app.cli import main

main()

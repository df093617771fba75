"""`python -m deploykit`."""

from deploykit.cli.program import main

main()

"""`python -m greenlane`."""

from greenlane.cli import main

main()

"""`python -m l2lab` is the `l2lab` command, where that is not on the PATH."""

from l2lab.advice.cli import main

main()

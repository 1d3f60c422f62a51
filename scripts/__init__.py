"""Commands that the Makefile runs. They are not part of the installed package."""

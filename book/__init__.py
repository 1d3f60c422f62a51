"""The configuration of `make book`, and its Sphinx extensions."""

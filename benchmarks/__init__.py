"""Comparisons with other libraries. `make bench` runs them; the test suite does not."""

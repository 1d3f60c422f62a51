"""From many training runs to a result: `sweeps` runs them, `optima` selects λ*, and `power_laws` fits it.

A sweep validates its arguments, builds a `plan`, fits each cell with one of the `methods`, and assembles its
table in `columns`.
"""

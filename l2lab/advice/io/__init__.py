"""Read a user's file into a `Dataset`.

`delimited` and `excel` return rows of text, `layout` locates the table in them, `cells`, `dates`, `columns` and
`targets` parse its values, and `tables` assembles the `dataset`.
"""

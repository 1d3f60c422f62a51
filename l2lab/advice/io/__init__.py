"""Read a user's file into a `Dataset`.

`delimited` and `excel`, after its `sheet_scans`, return rows of text. `layout` locates the table in them. `cells`,
`dates`, `columns`, `targets` and `units` parse its values, and `tables` rejects `totals` and assembles the `dataset`.
"""

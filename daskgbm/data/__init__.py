"""Reading a dataset as batches of typed Arrow columns, wherever its rows are stored.

The user describes a table with a `Dataset`. The workers inspect its files, and the driver cuts the files into splits (a
`Source`) and decides what each column is for (`Roles`). Each worker then reads its own splits.
"""

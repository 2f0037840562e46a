"""A reader for each file format. Files are inspected and read on the workers.

The module `registry` lists the formats, and the steps for adding one.
"""

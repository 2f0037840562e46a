"""A reader for each file format. Files are inspected and read on the workers."""

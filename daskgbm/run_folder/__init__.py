"""The run folder, which holds a run's model, record and checkpoints, and the checks on what an output may replace.

This code runs on the driver. docs/reference/run-folder.md describes the stored format.
"""

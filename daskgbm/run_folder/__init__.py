"""The folder in which the driver stores a run, and the guards on what it may replace."""

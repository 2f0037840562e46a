"""Turning the surveys of a run's datasets into its manifest: layout, bins and packing. It runs on the driver."""

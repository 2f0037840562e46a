"""Building a run's manifest (layout, bins and packing) from the surveys of its datasets, on the driver."""

"""Files to rows: finding, splitting, reading, surveying and encoding a table."""

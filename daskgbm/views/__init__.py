"""HTML for notebooks and for the report. Templates escape every value."""

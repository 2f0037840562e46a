"""The HTML of the notebook views and of the report, rendered on the driver. The templates escape every value."""

"""The value types that all of ``data`` shares."""

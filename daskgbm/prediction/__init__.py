"""Batch scoring on the workers."""

"""Cluster jobs that come before training or evaluation: opening data, surveying it and measuring the workers."""

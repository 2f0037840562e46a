"""Boosting in the sampled tier. It runs on the workers."""

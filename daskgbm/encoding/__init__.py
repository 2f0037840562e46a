"""Turning converted rows into the numbers that XGBoost trains on or scores.

The driver builds the layout, the bins and the packing once. Batches are encoded with them on the workers, or in the
process that serves a model.
"""

"""Turning converted rows into the numbers that XGBoost trains on or scores."""

"""The driver, the ranks, and what they agree on."""

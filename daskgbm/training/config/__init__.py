"""The validated arguments of a training run.

The driver builds them without a cluster, and sends some of them to the ranks.
"""

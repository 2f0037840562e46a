"""Clusters of several machines: the node that each one runs, and the ways of starting them."""

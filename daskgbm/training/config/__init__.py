"""The checked arguments of a training run. Nothing here needs a cluster."""

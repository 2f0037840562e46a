"""Boosting in the sampled tier, which grows trees on a sample of the rows. This runs on the workers.

`build` writes a rank's rows to a `page_store`. `boosting` then repeats three steps: `sampler` draws a sample, XGBoost
grows a few rounds of trees on it with the gradients of `objective`, and `refit` computes those trees' leaf values from
all rows. `forest` holds the model, and `metrics` scores each round.
"""

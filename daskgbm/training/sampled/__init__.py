"""The `sampled` tier: trees grow on a sample of the rows, and get their leaf values from all of them."""

"""``daskgbm doctor``: checks of a cluster, each failure with its remedy."""

"""The ``daskgbm`` command."""

"""The ``daskgbm`` command. It runs on the driver, except that ``daskgbm node`` runs on each machine of a cluster."""

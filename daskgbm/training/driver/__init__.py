"""The part of training that runs on the driver, which is the process that called ``train``."""

"""Ctrl-C reaches the whole process group, and the driver needs its workers to save the last rounds."""

import signal


def dask_setup(worker: object) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)

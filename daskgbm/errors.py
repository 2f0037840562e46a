"""The two exceptions that daskgbm raises.

Users' pickles name this module. Workers copy an error with ``type(error)(str(error))``, so every subclass must accept
its message as its only argument.
"""

import errno


class DaskGBMError(Exception):
    """A failure that daskgbm can explain. Its message is complete without a traceback."""

    #: The name of the worker on which the failure happened, if it happened on one.
    worker: str | None = None


class InputError(DaskGBMError, ValueError):
    """The data, a parameter or an option is wrong, or the job cannot fit. Trying again will not help."""


def is_full_disk(error: OSError) -> bool:
    """Return whether a write failed because the disk is full, or because of a quota or a limit on file size."""
    return error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def scratch_full_error(worker: object, folder: str) -> DaskGBMError:
    return DaskGBMError(
        f"The scratch disk of worker {worker} is full, at {folder}. "
        "Free some space, or point `scratch=` at a larger disk."
    )

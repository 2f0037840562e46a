"""The two exceptions that daskgbm raises, and the phrases that its messages share."""

import errno


class DaskGBMError(Exception):
    """A failure that daskgbm can explain. Its message is complete without a traceback."""

    #: The name of the worker on which it happened, if it happened on one.
    worker: str | None = None


class InputError(DaskGBMError, ValueError):
    """The data, a parameter or an option is wrong, or the job cannot fit. Trying again will not help."""


def is_full_disk(error: OSError) -> bool:
    return error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def scratch_full_error(worker: object, place: str) -> DaskGBMError:
    return DaskGBMError(
        f"The scratch disk of worker {worker} is full, at {place}. "
        "Free some space, or point --scratch at a larger disk."
    )

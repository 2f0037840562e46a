"""A worker that runs no code of the user's can import less."""

from daskgbm.startup import import_lean


def dask_setup(worker: object) -> None:
    import_lean()

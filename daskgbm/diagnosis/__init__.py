"""``daskgbm doctor``: checks of a cluster, which give a remedy for each failure.

`doctor` runs on the driver, and calls the checks in order: `versions`, `gpus`, `scratch_disk`, `data_access`,
`allreduce` and, on request, `self_test`. Within a check, a ``probe`` function gathers facts on a worker, and a
``check`` or ``judge`` function on the driver turns them into findings. `report` adds the time limit and the JSON form.
"""

"""Starting a Dask cluster of several machines, and ending it.

A *node* is one machine's ``daskgbm node`` process, which starts that machine's Dask workers. The node of rank 0 is the
*head*, and also runs the scheduler. A *launcher* starts the nodes, unless a platform such as Kubernetes does.

These modules run in the process that calls `daskgbm.launch`, which is usually the driver too:

- `launch` is the entry point, and has the table of launchers. `request` holds its validated arguments.
- `launchers` has one module for each way to start nodes. Its docstring says how to add another.
- `node_group` supervises the processes that a launcher has started.

These modules run on the nodes:

- `node` is the main loop, `head` runs the scheduler, and `workers` runs the Dask workers.
- `topology` finds the node's rank and its head.

Both sides use `control_channel`, `endpoint`, `gpu_check`, `processes`, `tls` and `tls_errors`.
"""

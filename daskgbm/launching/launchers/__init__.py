"""The ways to start a cluster's nodes: `local`, `ssh`, `slurm` and `cloud`. They run in the launching process.

To add a launcher:

1. Add a module here, with a subclass of one of the two classes in `base`.

   - Use `CommandLauncher` if a command on this machine can run ``daskgbm node`` elsewhere, and connect its standard
     input and output, as ``ssh`` and ``srun`` do. Implement ``build_commands``. `slurm` is a short example.
   - Otherwise use `Launcher`, and implement ``describe_nodes`` and ``start_nodes``, as `cloud` does.

2. Name the class in ``LAUNCHERS``, in `daskgbm.launching.launch`.
3. Add the same name to the choices of ``--on`` in `daskgbm.cli.clusters`, which must not import this package for
   ``--help``. A test checks that the two lists agree.
4. List the options that the launcher reads in its ``accepted_options``. ``config`` can carry any settings. A new option
   also needs a parameter of `daskgbm.launch` and of the command, a field of `LaunchRequest`, and an entry in
   ``LAUNCHER_OPTIONS`` beside that class.
5. Describe the launcher in the docstring of `daskgbm.launch`, and in docs/how-to/clusters/launching.md.
"""

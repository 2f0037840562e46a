"""Starting nodes under Slurm."""

import os

from daskgbm.launching.launchers.base import CommandLauncher, build_node_command
from daskgbm.launching.node_group import StartCommand


class SlurmLauncher(CommandLauncher):
    """Runs all nodes with one ``srun``, which uses the current allocation, or requests one if there is none."""

    accepted_options = ("srun_options", "python")
    waits_in_queue = True

    def build_commands(self) -> list[StartCommand]:
        nodes = self.request.nodes
        srun = ["srun", f"--nodes={nodes}", f"--ntasks={nodes}", "--ntasks-per-node=1", "--job-name=daskgbm"]
        # The single task on a node gets all of the job's resources there.
        srun.append("--whole" if "SLURM_JOB_ID" in os.environ else "--exclusive")
        # A node that ends must not take the other nodes with it.
        srun += ["--kill-on-bad-exit=0", "--no-kill", "--wait=0"]
        # The user's options come last, so that they override the options above.
        srun += self.request.srun_options
        return [StartCommand("srun", [*srun, *build_node_command(self.request.python, rank=None)])]

"""Starting all nodes on this machine."""

import sys
from dataclasses import replace

from daskgbm.cluster import machine
from daskgbm.errors import InputError
from daskgbm.launching.launchers.base import CommandLauncher, build_node_command
from daskgbm.launching.node_group import StartCommand
from daskgbm.launching.request import LaunchRequest


class LocalLauncher(CommandLauncher):
    """Runs each node as a child process. The nodes divide this machine's cores, memory and GPUs among them."""

    loopback_only = True

    def __init__(self, request: LaunchRequest) -> None:
        per_node = replace(request.per_node, nodes_per_machine=request.nodes)
        super().__init__(replace(request, per_node=per_node))

    def build_commands(self) -> list[StartCommand]:
        nodes = self.request.nodes
        gpus = [] if self.request.per_node.device == "cpu" else machine.gpu_ids()
        if 0 < len(gpus) < nodes:
            raise InputError(f'{nodes} nodes need a GPU each, and this machine has {len(gpus)}. Try `device="cpu"`.')

        commands = []
        for rank in range(nodes):
            node_gpus = gpus[len(gpus) * rank // nodes : len(gpus) * (rank + 1) // nodes]
            environment = {"CUDA_VISIBLE_DEVICES": ",".join(node_gpus)} if gpus else {}
            commands.append(StartCommand(f"node {rank}", build_node_command(sys.executable, rank), environment))
        return commands

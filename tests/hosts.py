"""Simulated hosts: network namespaces on one bridge, each with a real sshd. The launcher has a namespace too."""

import os
import shutil
import subprocess
from contextlib import suppress

import psutil

from tests.faults import SLOW, wait_for

SSHD = shutil.which("sshd", path="/usr/sbin")
HOSTS = ("a", "b", "c")
ALL_MACHINES = ("home", *HOSTS)


def find_skip_reason():
    """Return why this machine cannot simulate hosts, or ``None`` if it can."""
    if os.geteuid() != 0:
        return "network namespaces need root"
    if not SSHD or not shutil.which("ip") or not shutil.which("ssh"):
        return "needs openssh-server and iproute2"
    if subprocess.call(["unshare", "--net", "true"]) != 0:
        return "cannot make a network namespace here"
    return None


def run_ip(*arguments):
    return subprocess.run(["ip", *map(str, arguments)], check=True, capture_output=True, text=True).stdout


class Network:
    """A private network that exists for the length of a ``with`` block, after which all its processes are killed.

    The machine ``home`` holds the bridge, and runs the launcher. It reaches the hosts ``a``, ``b`` and ``c`` by these
    SSH aliases. The alias ``gone`` has an address in the network at which there is no host. Each machine's temporary
    folder is the subfolder of ``folder`` with the machine's name.
    """

    def __init__(self, folder):
        self.folder = folder
        self._created_machines = []
        self._sshd_by_host = {}

    def __enter__(self):
        try:
            self._build()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *exception):
        for name in self._created_machines:
            self.kill_processes(name)
            if name in self._sshd_by_host:
                with suppress(psutil.NoSuchProcess):
                    self._sshd_by_host[name].kill()
            run_ip("netns", "delete", self._get_namespace(name))
        for sshd in self._sshd_by_host.values():
            sshd.wait()

    def get_address(self, name):
        return "10.213.0.1" if name == "home" else f"10.213.0.{11 + HOSTS.index(name)}"

    def command_on(self, name, *command):
        """Return a command line that runs the command on the named machine."""
        return ["nsenter", f"--net=/run/netns/{self._get_namespace(name)}", *map(str, command)]

    def build_environment(self):
        """Return the launcher's variables. With them, ``ssh`` reads this network's configuration."""
        return os.environ | {"PATH": f"{self.folder}/bin:{os.environ['PATH']}", "TMPDIR": str(self.folder / "home")}

    def list_processes(self, name):
        """Return the processes of a machine, except for its listening sshd. The test has started all of them."""
        sshd = self._sshd_by_host.get(name)
        processes = []
        for pid in map(int, run_ip("netns", "pids", self._get_namespace(name)).split()):
            if sshd is None or pid != sshd.pid:
                with suppress(psutil.NoSuchProcess):
                    processes.append(psutil.Process(pid))
        return processes

    def kill_processes(self, name):
        """Kill the processes of a machine, except for its listening sshd."""
        for process in self.list_processes(name):
            with suppress(psutil.NoSuchProcess):
                process.kill()

    def set_link(self, name, state):
        """Connect a host to the bridge with the state ``up``, or cut it off with ``down``."""
        run_ip("-n", self._get_namespace("home"), "link", "set", f"to-{name}", state)

    def list_leftovers(self, names):
        """Return the temporary files and the processes of the named machines.

        sshd's processes do not count, because sshd keeps a session whose link is cut until TCP gives up.
        """
        leftovers = []
        for name in names:
            leftovers += (self.folder / name).iterdir()
            for process in self.list_processes(name):
                with suppress(psutil.NoSuchProcess):
                    if not process.name().startswith("sshd"):
                        leftovers.append(process)
        return leftovers

    def _get_namespace(self, name):
        return f"daskgbm-{os.getpid()}-{name}"

    def _build(self):
        for name in ALL_MACHINES:
            run_ip("netns", "add", self._get_namespace(name))
            self._created_machines.append(name)
            run_ip("-n", self._get_namespace(name), "link", "set", "lo", "up")
            (self.folder / name).mkdir()

        home = self._get_namespace("home")
        run_ip("-n", home, "link", "add", "lan", "up", "type", "bridge")
        run_ip("-n", home, "address", "add", f"{self.get_address('home')}/24", "dev", "lan")

        for key in ("host-key", "user-key"):
            subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", self.folder / key], check=True)
        (self.folder / "slow.py").write_text(SLOW)
        os.makedirs("/run/sshd", exist_ok=True)
        for name in HOSTS:
            self._connect_to_bridge(name)
            self._start_sshd(name)

        ssh = self._write_ssh_wrapper()
        for name in HOSTS:
            wait_for(lambda name=name: subprocess.call(self.command_on("home", ssh, name, "true")) == 0)

    def _connect_to_bridge(self, name):
        home = self._get_namespace("home")
        host = self._get_namespace(name)
        run_ip("-n", home, "link", "add", f"to-{name}", "type", "veth", "peer", "name", "eth0", "netns", host)
        run_ip("-n", home, "link", "set", f"to-{name}", "master", "lan", "up")
        run_ip("-n", host, "address", "add", f"{self.get_address(name)}/24", "dev", "eth0")
        run_ip("-n", host, "link", "set", "eth0", "up")

    def _start_sshd(self, name):
        variables = [
            "OMP_WAIT_POLICY=passive",  # Three hosts share this machine's cores, so OpenMP's threads must not spin.
            f"TMPDIR={self.folder / name}",
            rf"DASK_DISTRIBUTED__WORKER__PRELOAD=[\'{self.folder}/slow.py\']",
        ]
        if python_path := os.environ.get("PYTHONPATH"):  # The hosts must import the same daskgbm as the launcher.
            variables.append(f'PYTHONPATH="{python_path}"')

        config = self.folder / f"{name}.config"
        config.write_text(
            f"HostKey {self.folder}/host-key\n"
            f"AuthorizedKeysFile {self.folder}/user-key.pub\n"
            "StrictModes no\n"
            "PidFile none\n"
            "UsePAM yes\n"
            "PermitUserRC no\n"
            f"SetEnv {' '.join(variables)}\n"
        )
        command = self.command_on(name, SSHD, "-D", "-e", "-f", config)
        self._sshd_by_host[name] = psutil.Popen(command, stderr=subprocess.DEVNULL, stdin=subprocess.DEVNULL)

    def _write_ssh_wrapper(self):
        """Write an ``ssh`` that reads this network's configuration in place of the user's, and return its path."""
        aliases = "".join(f"Host {name}\n HostName {self.get_address(name)}\n" for name in HOSTS)
        (self.folder / "ssh_config").write_text(
            f"{aliases}"
            "Host gone\n"
            " HostName 10.213.0.99\n"
            "Host *\n"
            f" IdentityFile {self.folder}/user-key\n"
            " IdentityAgent none\n"
            " StrictHostKeyChecking no\n"
            " UserKnownHostsFile /dev/null\n"
            " LogLevel error\n"
        )
        wrapper = self.folder / "bin/ssh"
        wrapper.parent.mkdir()
        wrapper.write_text(f'#!/bin/sh\nexec {shutil.which("ssh")} -F {self.folder}/ssh_config "$@"\n')
        wrapper.chmod(0o755)
        return wrapper

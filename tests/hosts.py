"""Hosts as network namespaces on one bridge, each with a real sshd. The test's own machine is one more."""

import os
import shutil
import subprocess
from contextlib import suppress

import psutil

from tests.faults import SLOW, wait_for

SSHD = shutil.which("sshd", path="/usr/sbin")


def why_not():
    if os.geteuid() != 0:
        return "network namespaces need root"
    if not SSHD or not shutil.which("ip") or not shutil.which("ssh"):
        return "needs openssh-server and iproute2"
    return "cannot make a network namespace here" if subprocess.call(["unshare", "--net", "true"]) else None


def ip(*arguments):
    return subprocess.run(["ip", *map(str, arguments)], check=True, capture_output=True, text=True).stdout


class Network:
    """``home`` holds the bridge and runs the launcher. ``a``, ``b`` and ``c`` are reached as ssh aliases."""

    HOSTS = ("a", "b", "c")

    def __init__(self, folder):
        self.folder, self._prefix, self._daemons, self._made = folder, f"daskgbm-{os.getpid()}-", {}, []

    def __enter__(self):
        try:
            self._build()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *error):
        for name in self._made:
            self.kill(name, spare_sshd=False)
            ip("netns", "delete", self._prefix + name)
        for daemon in self._daemons.values():
            daemon.wait()

    def address(self, name):
        return f"10.213.0.{1 if name == 'home' else 11 + self.HOSTS.index(name)}"

    def on(self, name, *command):
        return ["nsenter", f"--net=/run/netns/{self._prefix}{name}", *map(str, command)]

    def environment(self):
        """For the launcher: its ssh reads this network's config, as it would the user's."""
        return os.environ | {"PATH": f"{self.folder}/bin:{os.environ['PATH']}", "TMPDIR": str(self.folder / "home")}

    def processes(self, name):
        """All on a host but its listening sshd. The namespace is this test's own, and so are they."""
        found = []
        for pid in map(int, ip("netns", "pids", self._prefix + name).split()):
            with suppress(psutil.NoSuchProcess):
                found += [] if name in self._daemons and pid == self._daemons[name].pid else [psutil.Process(pid)]
        return found

    def kill(self, name, spare_sshd=True):
        for process in self.processes(name) + (
            [] if spare_sshd or name not in self._daemons else [self._daemons[name]]
        ):
            with suppress(psutil.NoSuchProcess):
                process.kill()

    def link(self, name, state):
        ip("-n", self._prefix + "home", "link", "set", f"to-{name}", state)

    def leftovers(self, *names):
        """But for sshd's own: it keeps a session whose link is cut until TCP gives up."""
        found = [path for name in names for path in (self.folder / name).iterdir()]
        for process in (process for name in names for process in self.processes(name)):
            with suppress(psutil.NoSuchProcess):
                found += [] if process.name().startswith("sshd") else [process]
        return found

    def _build(self):
        home = self._prefix + "home"
        for name in ("home", *self.HOSTS):
            ip("netns", "add", self._prefix + name)
            self._made.append(name)
            ip("-n", self._prefix + name, "link", "set", "lo", "up")
            (self.folder / name).mkdir()
        ip("-n", home, "link", "add", "lan", "up", "type", "bridge")
        ip("-n", home, "address", "add", f"{self.address('home')}/24", "dev", "lan")
        for key in ("host-key", "user-key"):
            subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", self.folder / key], check=True)
        (self.folder / "slow.py").write_text(SLOW)
        os.makedirs("/run/sshd", exist_ok=True)
        for name in self.HOSTS:
            self._add_host(name)
        aliases = "".join(f"Host {name}\n HostName {self.address(name)}\n" for name in self.HOSTS)
        (self.folder / "ssh_config").write_text(
            f"{aliases}Host gone\n HostName 10.213.0.99\nHost *\n IdentityFile {self.folder}/user-key\n"
            " IdentityAgent none\n StrictHostKeyChecking no\n UserKnownHostsFile /dev/null\n LogLevel error\n"
        )
        (self.folder / "bin").mkdir()
        (self.folder / "bin/ssh").write_text(
            f'#!/bin/sh\nexec {shutil.which("ssh")} -F {self.folder}/ssh_config "$@"\n'
        )
        (self.folder / "bin/ssh").chmod(0o755)
        for name in self.HOSTS:
            wait_for(lambda name=name: not subprocess.call(self.on("home", self.folder / "bin/ssh", name, "true")))

    def _add_host(self, name):
        home, own = self._prefix + "home", self._prefix + name
        ip("-n", home, "link", "add", f"to-{name}", "type", "veth", "peer", "name", "eth0", "netns", own)
        ip("-n", home, "link", "set", f"to-{name}", "master", "lan", "up")
        ip("-n", own, "address", "add", f"{self.address(name)}/24", "dev", "eth0")
        ip("-n", own, "link", "set", "eth0", "up")
        # Three hosts' threads share this machine's cores, so OpenMP's must not spin.
        variables = f"OMP_WAIT_POLICY=passive TMPDIR={self.folder / name} "
        variables += f"DASK_DISTRIBUTED__WORKER__PRELOAD=['{self.folder}/slow.py']"
        (self.folder / f"{name}.config").write_text(
            f"HostKey {self.folder}/host-key\nAuthorizedKeysFile {self.folder}/user-key.pub\nStrictModes no\n"
            f"PidFile none\nUsePAM yes\nPermitUserRC no\nSetEnv {variables.replace(chr(39), chr(92) + chr(39))}\n"
        )
        command = self.on(name, SSHD, "-D", "-e", "-f", self.folder / f"{name}.config")
        self._daemons[name] = psutil.Popen(command, stderr=subprocess.DEVNULL, stdin=subprocess.DEVNULL)

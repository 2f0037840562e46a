"""A running cluster as its users reach it, and running a command against it."""

import os
import shlex
import signal
import subprocess
import time
from collections.abc import Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from daskgbm.errors import InputError
from daskgbm.events import notice
from daskgbm.launching import processes

#: How long a command that has been told to stop may take to save its work.
_GRACE_SECONDS = 30


@dataclass(frozen=True)
class Endpoint:
    address: str
    key: Path | None
    #: The dashboard's URL, with how to reach it.
    dashboard: str

    @property
    def environment(self) -> dict[str, str]:
        """With these, ``Client()`` and ``daskgbm`` connect with no further argument."""
        variables = {"DASK_SCHEDULER_ADDRESS": self.address}
        if self.key is not None:
            names = (f"DASK_DISTRIBUTED__COMM__TLS__{name}" for name in ("CA_FILE", "CLIENT__CERT", "CLIENT__KEY"))
            variables |= dict.fromkeys(names, str(self.key)) | {"DASK_DISTRIBUTED__COMM__REQUIRE_ENCRYPTION": "True"}
        return variables

    def instructions(self) -> str:
        exports = "\n".join(f"    export {name}={shlex.quote(value)}" for name, value in self.environment.items())
        python = f"    from distributed import Client\n    client = Client({self.address!r})"
        if self.key is not None:
            python = (
                f"    from distributed import Client, Security\n    key = {str(self.key)!r}\n"
                "    security = Security(tls_ca_file=key, tls_client_cert=key, tls_client_key=key)\n"
                f"    client = Client({self.address!r}, security=security)"
            )
        return (
            f"The cluster is up. Ctrl-C stops it.\n\nFrom a shell:\n{exports}\n\n"
            f"From Jupyter:\n{python}\n\nDashboard: {self.dashboard}"
        )

    def run(self, command: Sequence[str]) -> int:
        """The command's exit status. Signals are passed on, and the cluster stays up while it saves its work."""
        # A terminal sends Ctrl-C to the command itself, and a second one would cut its saving short.
        shares_terminal = _in_foreground()
        environment = processes.unattached_environment() | self.environment
        try:
            if shares_terminal:
                child = processes.start(command, signal.SIGTERM, env=environment)
            else:
                child = subprocess.Popen(command, env=environment, process_group=0)
        except OSError as error:
            raise InputError(f"Cannot run {command[0]}: {error.strerror}.") from None
        send = child.send_signal if shares_terminal else partial(processes.signal_group, child)
        signalled: list[float] = []

        def pass_on(number: int, frame: object) -> None:
            signalled.append(time.monotonic())
            if not shares_terminal or number != signal.SIGINT:
                send(number)

        heeded = [number for number in processes.STOP_SIGNALS if signal.getsignal(number) != signal.SIG_IGN]
        before = {number: signal.signal(number, pass_on) for number in heeded}
        try:
            with nullcontext() if shares_terminal else processes.group_tied(child):
                while child.poll() is None:
                    with suppress(subprocess.TimeoutExpired):
                        child.wait(0.5)
                    if child.poll() is None and signalled and time.monotonic() - signalled[0] > _GRACE_SECONDS:
                        notice(f"Killing {command[0]}, which has not ended within {_GRACE_SECONDS} s.")
                        send(signal.SIGKILL)
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)
        return child.returncode if child.returncode >= 0 else 128 - child.returncode


def _in_foreground() -> bool:
    try:
        with open("/dev/tty", "rb", buffering=0) as terminal:
            return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    except OSError:
        return False

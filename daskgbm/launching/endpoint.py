"""How users connect to a running cluster, and running the user's command against the cluster."""

import os
import shlex
import signal
import subprocess
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from daskgbm.errors import InputError
from daskgbm.events import notice
from daskgbm.launching import processes

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
#: How long a command that has been told to stop may take to save its work.
_GRACE_SECONDS = 30
_POLL_SECONDS = 0.5
#: A shell reports a death by signal N as this number plus N.
_SIGNAL_STATUS_BASE = 128


@dataclass(frozen=True)
class Endpoint:
    """What a client on this machine needs to connect to a running cluster."""

    #: The scheduler's Dask address, such as ``tls://10.0.0.1:8786``.
    address: str
    key: Path | None
    #: The dashboard's URL, followed by a hint on how to reach it.
    dashboard: str

    @property
    def environment(self) -> dict[str, str]:
        """The variables with which ``Client()`` and ``daskgbm`` connect without any argument."""
        variables = {"DASK_SCHEDULER_ADDRESS": self.address}
        if self.key is not None:
            for name in ("CA_FILE", "CLIENT__CERT", "CLIENT__KEY"):
                variables[f"DASK_DISTRIBUTED__COMM__TLS__{name}"] = str(self.key)
            variables["DASK_DISTRIBUTED__COMM__REQUIRE_ENCRYPTION"] = "True"
        return variables

    def format_instructions(self) -> str:
        """Return the text that tells the user how to connect from a shell and from Python."""
        exports = "\n".join(f"    export {name}={shlex.quote(value)}" for name, value in self.environment.items())
        if self.key is None:
            python = f"    from distributed import Client\n    client = Client({self.address!r})"
        else:
            python = (
                "    from distributed import Client, Security\n"
                f"    key = {str(self.key)!r}\n"
                "    security = Security(tls_ca_file=key, tls_client_cert=key, tls_client_key=key)\n"
                f"    client = Client({self.address!r}, security=security)"
            )
        return (
            f"The cluster is up. Ctrl-C stops it.\n\nFrom a shell:\n{exports}\n\n"
            f"From Jupyter:\n{python}\n\nDashboard: {self.dashboard}"
        )

    def run_command(self, command: Sequence[str]) -> int:
        """Run a command that connects to this cluster, and return its exit status.

        A signal to stop is forwarded to the command, and the cluster stays up while the command saves its work.
        """
        return _UserCommand(command, processes.copy_environment_without_cluster() | self.environment).wait()


class _UserCommand:
    """The running process of the user's command, on the machine of the launcher or of the head.

    In the foreground of a terminal, the command stays in this process's group, and so shares the terminal. Otherwise
    the command gets a group of its own, so that signals reach its children too.
    """

    def __init__(self, command: Sequence[str], environment: Mapping[str, str]) -> None:
        self._program = command[0]
        self._shares_terminal = _is_in_foreground()
        self._kill_deadline: float | None = None
        try:
            if self._shares_terminal:
                self._process = processes.start_child(command, orphan_signal=signal.SIGTERM, env=environment)
            else:
                self._process = subprocess.Popen(command, env=environment, process_group=0)
        except OSError as error:
            raise InputError(f"Cannot run {self._program}: {error.strerror}.") from None

    def wait(self) -> int:
        """Forward signals until the command has ended, and return its exit status as a shell would."""
        with _handle_stop_signals(self._forward_signal), ExitStack() as stack:
            if not self._shares_terminal:
                stack.enter_context(processes.terminate_group_if_orphaned(self._process))
            while self._process.poll() is None:
                with suppress(subprocess.TimeoutExpired):
                    self._process.wait(_POLL_SECONDS)
                self._kill_if_overdue()

        status = self._process.returncode
        return status if status >= 0 else _SIGNAL_STATUS_BASE - status

    def _forward_signal(self, signal_number: int, frame: object) -> None:
        if self._kill_deadline is None:
            self._kill_deadline = time.monotonic() + _GRACE_SECONDS
        # A terminal has sent Ctrl-C to the command already, and a second signal would interrupt its saving.
        if not (self._shares_terminal and signal_number == signal.SIGINT):
            self._send_signal(signal_number)

    def _kill_if_overdue(self) -> None:
        overdue = self._kill_deadline is not None and time.monotonic() > self._kill_deadline
        if overdue and self._process.poll() is None:
            notice(f"Killing {self._program}, which has not ended within {_GRACE_SECONDS} s.")
            self._send_signal(signal.SIGKILL)

    def _send_signal(self, signal_number: int) -> None:
        if self._shares_terminal:
            self._process.send_signal(signal_number)
        else:
            processes.signal_group(self._process, signal_number)


@contextmanager
def _handle_stop_signals(handler: Callable[[int, object], None]) -> Iterator[None]:
    """Install a handler for the length of the block. A signal that is ignored, as under ``nohup``, stays ignored."""
    previous_handlers = {}
    for signal_number in _STOP_SIGNALS:
        if signal.getsignal(signal_number) != signal.SIG_IGN:
            previous_handlers[signal_number] = signal.signal(signal_number, handler)
    try:
        yield
    finally:
        for signal_number, previous_handler in previous_handlers.items():
            signal.signal(signal_number, previous_handler)


def _is_in_foreground() -> bool:
    try:
        with open("/dev/tty", "rb", buffering=0) as terminal:
            return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    except OSError:
        return False

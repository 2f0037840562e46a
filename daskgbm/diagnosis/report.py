"""Collecting the doctor's findings within a time limit, and turning them into the JSON report."""

import platform
import signal
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from daskgbm.diagnosis.finding import Finding
from daskgbm.errors import DaskGBMError

_FORMAT_VERSION = 1


class _StepTimeout(BaseException):
    """A step has run out of time. This is not an ``Exception``, so that no handler takes it for a reason to retry."""


def limit_step_time(findings: Iterator[Finding], seconds: float | None) -> Iterator[Finding]:
    """Yield the findings. If producing one fails, or takes longer than ``seconds``, end with a finding that says so.

    A step that times out is unwound as by Ctrl-C, so its ranks are stopped. Call this function in the main thread.
    """
    step = "the first step"
    while True:
        try:
            with _raise_after(seconds):
                finding = next(findings, None)
        except _StepTimeout:
            remedy = "Check the TCP ports between the workers, and on GPUs NCCL_SOCKET_IFNAME. Or raise --timeout."
            yield Finding("FAIL", "timeout", f"{step} did not finish within {seconds:g} s", remedy)
            return
        except DaskGBMError as error:
            yield Finding("FAIL", "error", f"{step} failed: {error}")
            return

        if finding is None:
            return
        yield finding
        step = f"the step after {finding.topic!r}"


def build_json_report(findings: Sequence[Finding]) -> dict[str, Any]:
    """Return what a bug report needs. docs/how-to/clusters/doctor.md describes the keys."""
    return {
        "format": _FORMAT_VERSION,
        "ok": not any(finding.is_failure for finding in findings),
        "platform": platform.platform(),
        "versions": next((finding.versions for finding in findings if finding.versions), {}),
        "devices": next((finding.devices for finding in findings if finding.devices), []),
        "checks": [_to_json(finding) for finding in findings if finding.results is None],
        "results": [_to_json(finding) | finding.results for finding in findings if finding.results is not None],
    }


def _to_json(finding: Finding) -> dict[str, Any]:
    return {"name": finding.topic, "verdict": finding.verdict, "detail": finding.detail, "remedy": finding.remedy}


@contextmanager
def _raise_after(seconds: float | None) -> Iterator[None]:
    """Raise `_StepTimeout` inside the block if the block takes longer than ``seconds``. ``None`` sets no limit."""

    def raise_timeout(signal_number: int, frame: object) -> None:
        raise _StepTimeout

    previous_handler = signal.signal(signal.SIGALRM, raise_timeout)
    signal.setitimer(signal.ITIMER_REAL, seconds or 0)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous_handler)

"""Collecting the doctor's findings within a time limit, and the JSON form of them."""

import platform
import signal
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from daskgbm.diagnosis.finding import Finding
from daskgbm.errors import DaskGBMError

_FORMAT = 1


class _StepTimeout(BaseException):
    """It is no ``Exception``, so that no handler on its way takes it for a failure that it can go on from."""


def within_time_limit(findings: Iterator[Finding], seconds: float | None) -> Iterator[Finding]:
    """Yield the findings. If one takes longer than ``seconds``, or fails, end with a finding that says so.

    The step is unwound as by Ctrl-C, so its ranks are stopped. Call this in the main thread.
    """
    step = "the first step"
    while True:
        try:
            with _alarm(seconds):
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


def report_json(findings: Sequence[Finding]) -> dict[str, Any]:
    """Return what a bug report needs. docs/how-to/clusters/doctor.md describes the keys."""
    return {
        "format": _FORMAT,
        "ok": all(finding.verdict != "FAIL" for finding in findings),
        "platform": platform.platform(),
        "versions": next((finding.versions for finding in findings if finding.versions), {}),
        "devices": next((finding.devices for finding in findings if finding.devices), []),
        "checks": [_summary(finding) for finding in findings if finding.results is None],
        "results": [_summary(finding) | finding.results for finding in findings if finding.results is not None],
    }


def _summary(finding: Finding) -> dict[str, Any]:
    return {"name": finding.topic, "verdict": finding.verdict, "detail": finding.detail, "remedy": finding.remedy}


@contextmanager
def _alarm(seconds: float | None) -> Iterator[None]:
    def expire(number: int, frame: object) -> None:
        raise _StepTimeout

    before = signal.signal(signal.SIGALRM, expire)
    signal.setitimer(signal.ITIMER_REAL, seconds or 0)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, before)

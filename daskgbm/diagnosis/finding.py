"""One line of the doctor's report."""

from dataclasses import dataclass
from typing import Any, Literal


@dataclass(frozen=True)
class Finding:
    verdict: Literal["ok", "warn", "FAIL"]
    topic: str
    detail: str
    remedy: str = ""
    #: For the JSON report: the versions of all processes, the workers' devices, or the figures of a self-test's trial.
    versions: dict[str, Any] | None = None
    devices: list[dict[str, Any]] | None = None
    results: dict[str, Any] | None = None

    def __str__(self) -> str:
        return f"{self.verdict:4}  {self.topic:10}  {self.detail}" + f"\n{'':18}{self.remedy}" * bool(self.remedy)

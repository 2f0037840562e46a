"""The result of one of the doctor's checks."""

from dataclasses import dataclass
from typing import Any, Literal


@dataclass(frozen=True)
class Finding:
    """One line of the doctor's report. A remedy is printed on a second line."""

    verdict: Literal["ok", "warn", "FAIL"]
    topic: str
    detail: str
    remedy: str = ""
    #: The remaining fields appear only in the JSON report. This one has the package versions of all processes.
    versions: dict[str, Any] | None = None
    #: Each worker's device.
    devices: list[dict[str, Any]] | None = None
    #: The figures of one trial of the self-test.
    results: dict[str, Any] | None = None

    @property
    def is_failure(self) -> bool:
        return self.verdict == "FAIL"

    def __str__(self) -> str:
        line = f"{self.verdict:4}  {self.topic:10}  {self.detail}"
        if self.remedy:
            line += f"\n{'':18}{self.remedy}"  # The remedy starts below the detail.
        return line

"""One line of the doctor's report."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Finding:
    verdict: Literal["ok", "warn", "FAIL"]
    topic: str
    detail: str
    remedy: str = ""

    def __str__(self) -> str:
        return f"{self.verdict:4}  {self.topic:10}  {self.detail}" + f"\n{'':18}{self.remedy}" * bool(self.remedy)

"""What a check of an activation found, as it is shown and as it stops a notebook."""

from dataclasses import dataclass
from html import escape
from typing import Literal, NamedTuple

Level = Literal["ok", "note", "fault"]

_COLOURS = {"ok": "#2e8540", "note": "#b36b00", "fault": "#d62d20"}


class NotReadyError(ValueError):
    """A fault of the user's activation, which the library's frames do not explain."""

    def _render_traceback_(self) -> list[str]:
        """What IPython shows in place of a traceback."""
        return [str(self)]


class Finding(NamedTuple):
    """A `fault` would spoil a training. A `note` is worth knowing before one."""

    topic: str
    level: Level
    text: str


@dataclass(frozen=True, repr=False)
class ActivationCheck:
    """What `check_activation` found. It prints as a table."""

    activation: str
    findings: tuple[Finding, ...]

    @property
    def faults(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.level == "fault"]

    @property
    def passed(self) -> bool:
        return not self.faults

    @property
    def verdict(self) -> str:
        if self.passed:
            return f"{self.activation} is ready to train."
        topics = ", ".join(fault.topic for fault in self.faults)
        return f"{self.activation} is not ready to train. Mend: {topics}."

    def require(self, way_on: str) -> None:
        """Stops at a fault, with one line that names the first, and `way_on`."""
        if not self.passed:
            raise NotReadyError(f"{self.verdict} {self.faults[0].text} {way_on}")

    def __repr__(self) -> str:
        width = max(len(finding.topic) for finding in self.findings)
        rows = [
            f"  {level:5}  {topic:{width}}  {text}"
            for topic, level, text in self.findings
        ]
        return "\n".join([self.verdict, *rows])

    def _repr_html_(self) -> str:
        cell = '<td style="text-align: left">'
        rows = [
            f'<tr>{cell}<b style="color: {_COLOURS[level]}">{level}</b></td>'
            f"{cell}{topic}</td>{cell}{escape(text)}</td></tr>"
            for topic, level, text in self.findings
        ]
        return f"<p><b>{escape(self.verdict)}</b></p><table>{''.join(rows)}</table>"

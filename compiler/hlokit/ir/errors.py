"""The error that every part of hlokit raises for bad input."""

from dataclasses import dataclass

_EXCERPT_WIDTH = 160


@dataclass(frozen=True, slots=True, repr=False)
class Location:
    """A position in HLO text. Line and column are worked out only when an error is shown."""

    path: str
    text: str
    offset: int

    @property
    def line(self) -> int:
        return self.text.count("\n", 0, self.offset) + 1

    def __repr__(self) -> str:
        return f"{self.path}:{self.line}"

    def describe(self, message: str) -> str:
        """`path:line:column: message`, then the line with a caret under the column."""
        start = self.text.rfind("\n", 0, self.offset) + 1
        end = self.text.find("\n", self.offset)
        end = len(self.text) if end < 0 else end
        left = max(start, self.offset - _EXCERPT_WIDTH // 2)
        excerpt = self.text[left : min(end, left + _EXCERPT_WIDTH)]
        excerpt = "".join(c if c.isprintable() else " " for c in excerpt).rstrip()
        caret = " " * (self.offset - left) + "^"
        heading = f"{self!r}:{self.offset - start + 1}: {message}"
        return f"{heading}\n{excerpt}\n{caret}" if excerpt else heading


class HloError(Exception):
    """A module that is malformed, unsupported or too large, or inputs that do not fit it."""

    def __init__(self, message: str, location: Location | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.location = location

    def __str__(self) -> str:
        return self.location.describe(self.message) if self.location else self.message


class TimeLimitError(HloError):
    """A run that has not ended in time, or never would."""

"""Prints diagnostics as `mlir-opt` does, and checks them against `expected-error` comments."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

_PLACED = r'(?:loc\(")?(?P<file>{}.+?)"?:(?P<line>\d+):(?P<column>\d+)\)?: '
_EXPECTED = re.compile(
    r"expected-(?P<severity>error|note|remark|warning)(?P<regex>-re)? *"
    r"(?:@(?P<where>[+-]\d{1,9}|above|below|unknown))? *\{\{(?P<text>.*)\}\}"
)


@dataclass(frozen=True, slots=True)
class Diagnostic:
    message: str
    severity: str = "error"
    file: str = ""
    line: int = 0
    column: int = 0

    def render(self, lines: Sequence[str]) -> str:
        """The message, then its source line and a caret if that line is among `lines`."""
        place = f"{self.file}:{self.line}:{self.column}: " if self.file else ""
        text = f"{place}{self.severity}: {self.message}\n"
        if not 0 < self.line <= len(lines):
            return text
        line = lines[self.line - 1].rstrip("\r")
        before = line.encode()[: max(self.column - 1, 0)]  # A column counts bytes.
        indent = re.sub(r"[^\t]", " ", before.decode(errors="ignore"))
        return f"{text}{line}\n{indent}^\n"


def diagnostics_in(
    report: str, files: Iterable[str] = (), severity: str = "error"
) -> list[Diagnostic]:
    """Split the text of one of our errors at each line that starts with a place.

    `files` are tried first, as a file's own name may look like a place.
    """
    placed = re.compile(_PLACED.format("".join(f"{re.escape(file)}|" for file in files)))
    found: list[Diagnostic] = []
    for line in report.split("\n"):
        if place := placed.match(line):
            message = line[place.end() :]
            kind = "note" if message.startswith("note: ") else severity
            where = place["file"], int(place["line"]), int(place["column"])
            found.append(Diagnostic(message.removeprefix("note: "), kind, *where))
        elif found:
            found[-1] = replace(found[-1], message=f"{found[-1].message}\n{line}")
        else:
            found.append(Diagnostic(line, severity))
    return found


def _expectations(file: str, text: str) -> Iterator[tuple[Diagnostic, int, str]]:
    """Each `expected-` comment, with the line that it refers to and a pattern for the message."""
    comments = {
        number: comment
        for number, line in enumerate(text.split("\n"), 1)
        if (comment := _EXPECTED.search(line))
    }
    for number, comment in comments.items():
        where, target = comment["where"], number
        if where in ("above", "below"):
            while target in comments:
                target += 1 if where == "below" else -1
        elif where:
            target = 0 if where == "unknown" else number + int(where)
        parts = (
            re.split(r"\{\{(.*?)\}\}", comment["text"]) if comment["regex"] else [comment["text"]]
        )
        pattern = "".join(f"(?:{p})" if n % 2 else re.escape(p) for n, p in enumerate(parts))
        itself = Diagnostic(comment["text"], comment["severity"], file, number, comment.start() + 1)
        yield itself, target, pattern


def surprises(seen: Sequence[Diagnostic], file: str, text: str) -> list[Diagnostic]:
    """An error for each diagnostic that `text` does not expect, and each that is missing."""
    unexpected, problems = list(seen), []
    for comment, line, pattern in _expectations(file, text):
        problem = f'expected {comment.severity} "{comment.message}" was not produced'
        try:
            wanted = re.compile(pattern)
        except re.error as error:
            problems.append(replace(comment, severity="error", message=f"invalid regex: {error}"))
            continue
        there = (d for d in unexpected if (d.severity, d.line) == (comment.severity, line))
        if met := next((each for each in there if wanted.search(each.message)), None):
            unexpected.remove(met)
        else:
            problems.append(replace(comment, severity="error", message=problem))
    return [
        replace(each, severity="error", message=f"unexpected {each.severity}: {each.message}")
        for each in unexpected
    ] + problems

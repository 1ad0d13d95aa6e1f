"""Progress and findings on standard error: a live bar in a terminal, plain lines elsewhere."""

import os
import sys
import threading
from collections import deque
from contextlib import AbstractContextManager
from time import monotonic
from typing import TYPE_CHECKING

from torchkiln.model.results import Finding
from torchkiln.support import background, events

if TYPE_CHECKING:
    from rich.progress import Progress

_COLOURS = {"error": "bold red", "warning": "yellow", "info": "cyan"}
_PLAIN_EVERY_SECONDS = 30
# Cached steps fly by at the start of a resumed compile, so only the recent pace counts.
_PACE_SECONDS = 600
_EVIDENCE_LINES = 20
_SILENT_SECONDS = 30.0
# They hold for nearly every wheel, so other tasks have them only in their JSON.
_NOTES_FOR_A_PLAN = ("version-pins",)


def size(count: float) -> str:
    unit, scale = ("GB", 1e9) if count >= 1e9 else ("MB", 1e6) if count >= 1e6 else ("kB", 1e3)
    return f"{count / scale:.1f} {unit}"


def duration(seconds: float) -> str:
    minutes = round(seconds / 60)
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{minutes} min" if minutes < 90 else f"{minutes // 60} h {minutes % 60} min"


class Console:
    """A listener for the API's `progress`."""

    def __init__(self, is_plan: bool = False) -> None:
        self.findings: list[Finding] = []
        self._unspoken = () if is_plan else _NOTES_FOR_A_PLAN
        self._is_live = sys.stderr.isatty() and not os.environ.get("CI")
        self._bar: Progress | None = None
        self._label: str | None = None
        self._samples: deque[tuple[float, int]] = deque()
        self._last_line = 0.0
        self._stage = "torchkiln"
        self._last_event = monotonic()

    def breaking_silence(self) -> AbstractContextManager[None]:
        """pip, CMake and a linker can work for minutes without a word."""

        def watch(finished: threading.Event) -> None:
            wait = _SILENT_SECONDS
            while not finished.wait(wait):
                silent = monotonic() - self._last_event
                if silent >= _SILENT_SECONDS and not self._bar:
                    self._print(f"{self._stage}:", "bold", f"still working ({duration(silent)})")
                wait = _SILENT_SECONDS - silent if silent < _SILENT_SECONDS else silent

        return background.alongside(watch)

    def __call__(self, event: events.Event) -> None:
        self._last_event = monotonic()
        if isinstance(event, events.Progress):
            self._progress(event)
        elif isinstance(event, events.Step):
            self.close()
            self._stage = event.stage
            self._print(f"{event.stage}:", "bold", event.text)
        elif event not in self.findings:
            self._finding(event)

    def _finding(self, finding: Finding) -> None:
        self.findings.append(finding)
        if finding.severity == "info" and finding.id in self._unspoken:
            return
        self.close()
        lines = [finding.message, *finding.evidence[:_EVIDENCE_LINES]]
        if hidden := finding.evidence[_EVIDENCE_LINES:]:
            lines.append(f"and {len(hidden)} more")
        if finding.fix:
            lines.append(f"fix: {finding.fix}")
        where = f", {finding.target}" if finding.target else ""
        heading = f"{finding.severity} ({finding.id}{where}):"
        self._print(heading, _COLOURS[finding.severity], "\n    ".join(lines))

    def _progress(self, event: events.Progress) -> None:
        label, done, total, unit = event.label, event.done, event.total, event.unit
        now = monotonic()
        if label != self._label or done < self._samples[-1][1]:
            self.close()
            self._label, self._samples, self._last_line = label, deque(), now
        self._samples.append((now, done))
        while len(self._samples) > 2 and now - self._samples[1][0] > _PACE_SECONDS:
            self._samples.popleft()
        amount = f"{size(done)} of {size(total)}" if unit == "bytes" else f"{done}/{total}"
        since, before = self._samples[0]
        if event.seconds_left is not None:
            amount += f", about {duration(event.seconds_left)} left"
        elif before < done < total and now - since > 1:
            amount += f", about {duration((total - done) * (now - since) / (done - before))} left"
        if self._is_live:
            self._draw(label, done, total, amount)
        elif now - self._last_line >= _PLAIN_EVERY_SECONDS:
            self._last_line = now
            self._print(f"{label}:", "", amount)

    def close(self) -> None:
        if self._bar:
            self._bar.stop()
        self._bar = self._label = None

    def _draw(self, label: str, done: int, total: int, amount: str) -> None:
        from rich.console import Console as Terminal
        from rich.progress import BarColumn, Progress, TextColumn

        if not self._bar:
            texts = [
                TextColumn(f"{{task.{f}}}", markup=False) for f in ("description", "fields[amount]")
            ]
            self._bar = Progress(
                texts[0], BarColumn(), texts[1], console=Terminal(stderr=True), transient=True
            )
            self._bar.add_task(label, amount=amount)
            self._bar.start()
        self._bar.update(self._bar.task_ids[0], completed=done, total=total, amount=amount)

    def _print(self, heading: str, style: str, text: str) -> None:
        if not self._is_live:
            print(heading, text, file=sys.stderr, flush=True)
            return
        from rich.console import Console as Terminal
        from rich.text import Text

        Terminal(stderr=True).print(Text.assemble((heading, style), " ", text), soft_wrap=True)
